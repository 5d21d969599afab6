"""
D-GEC in five lines
===================

:class:`~deepinv_dgec.DGEC` is called like any deepinv reconstructor. Its weights come with the
package, and it has no regularisation weight to tune.
"""

# %%
import matplotlib.pyplot as plt
from deepinv.physics import MRI, GaussianNoise

from deepinv_dgec import DGEC
from deepinv_dgec.demo import head_slice
from deepinv_dgec.physics import PointMaskGenerator
from deepinv_dgec.plots import plot_recoveries

# %%
# Measure a quarter of k-space with deepinv's own physics, and reconstruct. A complex image is a
# real tensor ``[B,2,H,W]``.

x = head_slice()
mask = PointMaskGenerator((256, 256), acceleration=4).step(seed=0)["mask"]
physics = MRI(mask, noise_model=GaussianNoise(0.002))
y = physics(x)
x_hat = DGEC()(y, physics)

# %%
# The lower row shows the errors, on one scale.

images = {"zero filling": physics.A_adjoint(y), "D-GEC": x_hat}
plot_recoveries(x, images, figure=plt.figure())
plt.show()
