"""The denoising table: noise that is white within the subbands of a depth-1 Haar transform."""

from __future__ import annotations

import torch

from benchmarks.poster.setup import Setup, score
from deepinv_dgec.comparison.table import rst
from deepinv_dgec.physics import SubbandNoise
from deepinv_dgec.training import PosterDenoiser

SIZE = 256
#: Standard deviations out of 255, in the subband order A, H, V, D.
ROWS = (48, 47, 6, 19), (10, 40, 23, 14), (13, 7, 8, 10), (10, 10, 10, 10)


def denoising(setup: Setup) -> str:
    """PSNR / SSIM of each denoiser on the test images."""
    truth, rows = setup.test_images(SIZE), []
    for deviations in ROWS:
        sigma = torch.tensor([deviations]) / 255
        noisy = SubbandNoise(sigma, levels=1, rng=torch.Generator())(truth, seed=0)
        row = {"deviations": ", ".join(map(str, deviations))}
        for name, denoiser in {
            "white": PosterDenoiser("white"),
            "corr+corr": PosterDenoiser("corr+corr", levels=1),
            "genie": PosterDenoiser("genie", deviations=deviations),
            "default network": None,
        }.items():
            network = setup.network(denoiser)
            with torch.no_grad():
                clean = torch.cat([network(x, sigma) for x in noisy.split(1)])
            row[name] = "{:.2f} / {:.3f}".format(*score(clean, truth))
        rows.append(row)
    return rst(rows)
