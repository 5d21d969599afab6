"""
Beside deepinv's own baselines
==============================

D-GEC goes through a deepinv dataset, ``deepinv.test`` and deepinv's metrics like any other
reconstructor. Here it meets wavelet and total-variation compressed sensing. Their weights are tuned
against the truth of the test images, which no user could do. D-GEC runs with its defaults.

This slice's background is exactly zero, which favours a learned prior. :doc:`/benchmarks` has the
comparison on real scans.
"""

# %%
from copy import deepcopy

import deepinv as dinv
import matplotlib.pyplot as plt
import torch
from torch.utils.data import DataLoader

from deepinv_dgec import DGEC
from deepinv_dgec.demo import head_slice, simulate_scan
from deepinv_dgec.physics import PointMaskGenerator
from deepinv_dgec.plots import plot_recoveries

# %%
# The test set
# ------------
# One slice, one coil, and a quarter of k-space. The mask has the dense centre that compressed sensing
# needs. Any dataset of deepinv fits here.

x = head_slice((128, 128))
masks = PointMaskGenerator((128, 128), acceleration=4, center_size=16, power=3)
y, physics = simulate_scan(x, masks.step(seed=1)["mask"], n_coils=1, snr=30)
loader = DataLoader(dinv.datasets.TensorDataset(x=x, y=y, use_dict_output=True))

psnr = dinv.metric.PSNR(complex_abs=True, max_pixel=None)
ssim = dinv.metric.SSIM(complex_abs=True, max_pixel=None)

# %%
# Tune the rivals
# ---------------
# ADMM's step only sets its speed. Tied to the weight, it keeps the prior's threshold fixed, and the
# runs converge even for small weights.


def tuned(name, prior, weights, threshold, max_iter):
    models, scores = [], []
    for weight in weights:
        model = dinv.optim.ADMM(
            dinv.optim.L2(),
            deepcopy(prior),  # TVPrior keeps a warm start between calls
            lambda_reg=weight,
            stepsize=threshold / weight,
            max_iter=max_iter,
        )
        models.append(model)
        scores.append(psnr(model(y, physics), x).item())
        print(f"{name}, weight {weight:g}: {scores[-1]:.2f} dB")
    return models[torch.tensor(scores).argmax()]


wavelet = dinv.optim.WaveletPrior(level=3, wv="db4")
tv = dinv.optim.TVPrior(n_it_max=20)
models = {
    "wavelet": tuned("wavelet", wavelet, [0.01, 0.03, 0.1, 0.3], 0.1, 150),
    "TV": tuned("TV", tv, [1e-4, 3e-4, 1e-3, 3e-3], 0.2, 60),
    "D-GEC": DGEC(),
}

# %%
# Test
# ----
# deepinv's "no learning" scores are those of zero filling.

quiet = {"verbose": False, "show_progress_bar": False, "non_blocking_transfers": False}
for name, model in models.items():
    scores = dinv.test(model, loader, physics, [psnr, ssim], **quiet)
    print(f"{name:<12} PSNR {scores['PSNR']:.1f} dB, SSIM {scores['SSIM']:.3f}")
print(
    f"zero filling PSNR {scores['PSNR no learning']:.1f} dB, "
    f"SSIM {scores['SSIM no learning']:.3f}"
)

images = {name: model(y, physics) for name, model in models.items()}
plot_recoveries(x, images, figure=plt.figure())
plt.show()
