"""The predicted error of a reconstruction, per pixel."""

from __future__ import annotations

import torch
from torch import Tensor

from deepinv_dgec.optim.run import Run
from deepinv_dgec.physics.encoding import per_image


def predict_error(run: Run) -> tuple[Tensor, list[str | None]]:
    """Return the rms error of each pixel, ``[B,S,H,W]``, and per image why it was withheld as NaN."""
    encoding = run.encoding
    variance = encoding.transform.spread(run.error, encoding.img_size)
    if encoding.support is not None:
        variance = variance * encoding.support.real
    error = variance.sqrt() * per_image(encoding.scale)
    reasons: list[str | None] = []
    for restarts in run.restarts.tolist():
        if run.denoising.probe is not None:
            reasons.append("the denoiser does not predict its error in these subbands")
        elif restarts:
            reasons.append("the iteration diverged and was restarted")
        else:
            reasons.append(None)
    withheld = torch.tensor([bool(r) for r in reasons], device=error.device)
    return torch.where(per_image(withheld), torch.nan, error.nan_to_num()), reasons
