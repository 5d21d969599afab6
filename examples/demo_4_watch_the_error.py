"""
Watching the error
==================

D-GEC needs no tuning because it knows the error at its denoiser's input: nearly Gaussian, with a
predicted variance in each wavelet subband. With a simulated scan, that claim can be checked.
"""

# %%
import matplotlib.pyplot as plt

from deepinv_dgec import DGEC
from deepinv_dgec.demo import head_slice, simulate_scan
from deepinv_dgec.physics import PointMaskGenerator
from deepinv_dgec.plots import plot_deviations, plot_qq

# %%
# A callback receives a :class:`~deepinv_dgec.optim.DGECState` after each iteration.

x = head_slice()
mask = PointMaskGenerator((256, 256), acceleration=4).step(seed=1)["mask"]
y, physics = simulate_scan(x, mask, n_coils=4)

states = []
DGEC(callback=states.append, max_iter=12, early_stop=False)(y, physics)

# %%
# Predicted and true deviations
# -----------------------------
# The lines are computed without the truth. They start too high, and meet the true deviations as the
# run settles. Level 1 is the finest.

plot_deviations(x, states, figure=plt.figure())
plt.show()

# %%
# Is the error Gaussian?
# ----------------------
# Points on a straight line mean a Gaussian error, and on the diagonal that its variance is right too.

plot_qq(x, states[-1], figure=plt.figure())
plt.show()
