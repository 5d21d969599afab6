"""The predicted error of a reconstruction, per pixel, and the cases where it cannot be trusted."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from deepinv_dgec.optim.run import Run
from deepinv_dgec.physics.encoding import per_image
from deepinv_dgec.physics.masks import kspace_radius
from deepinv_dgec.tensors import box_mean, fft2c, ifft2c, power

#: Random masks leave side lobes below this share of the peak, and regular ones above it.
SHARP_ALIAS = 0.4
#: A line lies deep in a gap if no line within this distance was sampled.
GAP_REACH = 2
#: Lines in gaps count as short of energy below this share of their neighbours', and this much of the shortfall
#: is error that the network has missed. Both are fitted on 50 training and validation images.
GAP_LEVEL, GAP_SHARE = 0.9, 0.52
MIN_STRENGTH = 0.75


def predict_error(run: Run) -> tuple[Tensor, list[str | None]]:
    """Return the rms error of each pixel, ``[B,S,H,W]``, and per image why it was withheld as NaN."""
    encoding = run.encoding
    variance = encoding.transform.spread(run.error, encoding.img_size)
    reasons = [_reason_to_withhold(run, index) for index in range(len(variance))]
    for index, x in enumerate(encoding.synthesise(run.estimate)):
        if not reasons[index] and encoding.sampled is not None:
            sampled = encoding.sampled[index]
            variance[index] += gap_error(x, sampled) + gap_error(x.mT, sampled.mT).mT
    error = encoding.project(variance).real.sqrt() * per_image(encoding.scale)
    withheld = torch.tensor([bool(reason) for reason in reasons], device=error.device)
    return torch.where(per_image(withheld), torch.nan, error), reasons


def _reason_to_withhold(run: Run, index: int) -> str | None:
    encoding = run.encoding
    if run.denoising.probe is not None:
        return "the denoiser does not predict its error in these subbands"
    if encoding.sampled is None:
        return "the prediction is calibrated only for the stock Cartesian MRI physics"
    if run.denoising.strength < MIN_STRENGTH:
        return f"with a strength below {MIN_STRENGTH} the denoiser overlooks part of its error"
    if run.restarts[index]:
        return "the iteration diverged and was restarted"
    if has_unresolved_aliases(encoding.sampled[index], encoding.n_coils):
        return "the mask is regular and there are too few coils for it, so aliases may pass for anatomy"
    return None


def has_unresolved_aliases(sampled: Tensor, n_coils: int) -> bool:
    """Whether a mask ``[H,W]`` makes sharp copies of the object, and more of them than the coils tell apart."""
    radius = kspace_radius(*sampled.shape).to(sampled.device)
    spread = ifft2c(sampled.float()).abs()
    sharp = (spread * (radius > 0.15)).max() > SHARP_ALIAS * spread.max()
    rate = sampled[(radius > 0.4) & (radius < 0.7)].float().mean()
    return bool(sharp & (rate * n_coils < 0.95))


def gap_error(x: Tensor, sampled: Tensor) -> Tensor:
    """
    The squared error, per pixel, that hides in wide gaps between sampled columns.

    What is missing there is too narrow in frequency to look like noise, so the network does not see it. But an
    estimate lacks the energy of what it has not recovered, and the energy of a column varies slowly, so the
    sampled columns tell how much there should be.

    :param torch.Tensor x: the estimate, complex ``[S,H,W]``.
    :param torch.Tensor sampled: the mask, ``[H,W]``.
    """
    columns = np.arange(x.shape[-1])
    taken = columns[sampled.any(0).cpu().numpy()]
    deep = np.abs(columns[:, None] - taken).min(1) > GAP_REACH
    deep &= (columns > taken[0]) & (columns < taken[-1])
    if not deep.any():
        return torch.zeros_like(x.real)
    kspace = fft2c(x)
    energy = power(kspace).sum((0, 1)).cpu().numpy() + 1e-30
    expected = np.exp(np.interp(columns, taken, np.log(energy[taken])))
    missing = GAP_SHARE * deep * np.maximum(GAP_LEVEL * expected / energy - 1, 0)
    # The error lies where the image has these frequencies.
    local = power(ifft2c(kspace * torch.from_numpy(missing**0.5).to(kspace)))
    return box_mean(local[None], 9)[0]
