"""
corr+corr as a denoiser
=======================

:class:`~deepinv_dgec.CorrCorr` shows its network a second, independent draw of the noise. So it can
be told about any noise that can be sampled. Given one number, it is an ordinary deepinv denoiser.
"""

# %%
import deepinv as dinv
import matplotlib.pyplot as plt
import torch

from deepinv_dgec import CorrCorr
from deepinv_dgec.demo import head_slice, simulate_scan
from deepinv_dgec.physics import PointMaskGenerator, SubbandNoise
from deepinv_dgec.plots import plot_recoveries

x = head_slice()
denoiser = CorrCorr().requires_grad_(False)

# %%
# Correlated noise
# ----------------
# This noise has its own level in each of the 13 Haar subbands: the approximation, then the horizontal,
# vertical and diagonal details from coarse to fine. Most of it lies in the horizontal ones.

sigma = torch.tensor([[0.02] + [0.15, 0.02, 0.02] * 3 + [0.03, 0.01, 0.01]])
noise = SubbandNoise(sigma, rng=torch.Generator().manual_seed(0))
noisy = noise(x)
draw = noise(torch.zeros_like(x))

# %%
# Tell the denoiser only the overall level, or hand it the draw. ``denoiser(noisy, sigma)`` makes such
# a draw by itself.

images = {
    "noisy": noisy,
    "told one level": denoiser(noisy, draw.std()),
    "shown a draw": denoiser(noisy, noise=draw),
}
plot_recoveries(x, images, figure=plt.figure())
plt.show()

# %%
# Inside deepinv's plug-and-play
# ------------------------------
# Half-quadratic splitting hands the denoiser one sigma per iteration. Unlike D-GEC, it leaves you to
# choose them.

mask = PointMaskGenerator((256, 256), acceleration=4).step(seed=1)["mask"]
y, physics = simulate_scan(x, mask, n_coils=1)

sigmas = torch.logspace(-1.2, -2.2, 16).tolist()
model = dinv.optim.HQS(
    dinv.optim.L2(),
    dinv.optim.PnP(denoiser),
    stepsize=20.0,
    sigma_denoiser=sigmas,
    max_iter=len(sigmas),
)
images = {"zero filling": physics.A_adjoint(y), "PnP-HQS": model(y, physics)}
plot_recoveries(x, images, figure=plt.figure())
plt.show()
