"""The predicted error of a reconstruction, per pixel, and the cases where it cannot be trusted."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from deepinv_dgec.models.error_net import packaged_error_net
from deepinv_dgec.optim.error_features import Evidence, gather_evidence
from deepinv_dgec.optim.run import Run
from deepinv_dgec.physics.encoding import per_image
from deepinv_dgec.physics.masks import kspace_radius
from deepinv_dgec.tensors import ifft2c

#: Random masks leave side lobes below this share of the peak, and regular ones above it.
SHARP_ALIAS = 0.4
MIN_STRENGTH = 0.75


def predict_error(run: Run) -> tuple[Tensor, list[str | None]]:
    """Return the rms error of each pixel, ``[B,S,H,W]``, and per image why it was withheld as NaN."""
    encoding = run.encoding
    reasons = [_reason_to_withhold(run, index) for index in range(len(run.done))]
    variance = torch.full_like(encoding.adjoint.real, torch.nan)
    if not all(reasons):
        for index, evidence in enumerate(gather_evidence(run)):
            if not reasons[index]:
                variance[index] = _corrected(evidence)
    return variance.sqrt() * per_image(encoding.scale), reasons


def _corrected(evidence: Evidence) -> Tensor:
    """The denoiser's own map, with the total and the distribution that the network finds."""
    network = packaged_error_net(evidence.unit.device)
    spectrum, factor = network(evidence.spectral, evidence.spatial)
    factor = factor - factor.amax((2, 3), keepdim=True)
    factor = interpolate(factor, evidence.variance.shape[1:], mode="bilinear")
    shape = evidence.variance / evidence.unit * factor[:, 0].exp()
    total = spectrum.exp().mean((2, 3))[..., None] * evidence.unit
    return shape / (shape.mean((1, 2), keepdim=True) + 1e-30) * total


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
