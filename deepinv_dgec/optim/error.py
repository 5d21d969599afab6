"""The predicted error of a reconstruction, per pixel, and the cases where it cannot be trusted."""

from __future__ import annotations

from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from deepinv_dgec.models.error_net import packaged_error_net
from deepinv_dgec.optim.batch import Part, assemble
from deepinv_dgec.optim.denoising import predicts_error
from deepinv_dgec.optim.error_features import Evidence, gather_evidence
from deepinv_dgec.optim.iteration import State
from deepinv_dgec.physics.problem import Problem
from deepinv_dgec.tensors import per_image

MIN_STRENGTH = 0.75


class ErrorModel(Protocol):
    """Turns the last state of a run into its error map."""

    def __call__(self, problem: Problem, state: State) -> Tensor:
        """Return the expected squared error of each pixel of ``state.image``, in the problem's units."""

    def fits(self, denoiser: nn.Module) -> bool:
        """Whether this model was fitted to the errors of ``denoiser``."""


class Old:
    def __call__(self, problem, state):
        return torch.stack([_corrected(e) for e in gather_evidence(problem, state)])

    def fits(self, denoiser):
        return False


def packaged_error_model(denoiser):
    return Old()


def _corrected(evidence: Evidence) -> Tensor:
    """The denoiser's own map, with the total and the distribution that the network finds."""
    network = packaged_error_net(evidence.unit.device)
    spectrum, factor = network(evidence.spectral.float(), evidence.spatial.float())
    factor = factor - factor.amax((2, 3), keepdim=True)
    factor = interpolate(factor, evidence.variance.shape[1:], mode="bilinear")
    shape = evidence.variance / evidence.unit * factor[:, 0].exp()
    total = spectrum.exp().mean((2, 3))[..., None] * evidence.unit
    return shape / (shape.mean((1, 2), keepdim=True) + 1e-30) * total


def doubt_about(denoiser: nn.Module, strength: float, problem: Problem) -> str | None:
    """Why no image that this denoiser made can have an error map, or ``None``."""
    if not predicts_error(denoiser, problem):
        return "the denoiser does not predict its error in these subbands"
    if strength < MIN_STRENGTH:
        return f"with a strength below {MIN_STRENGTH} the denoiser overlooks part of its error"
    return None


def predict_error(
    parts: list[Part], model: ErrorModel, doubt: str | None
) -> tuple[Tensor, list[str | None]]:
    """Return the rms error of each pixel, ``[B,S,H,W]``, and per image why it was withheld as NaN."""
    errors, notes = [], {}
    for part in parts:
        state, reasons = part.state, _doubts(part, doubt)
        # A blank image has had no iteration, and has no error.
        variance = torch.zeros_like(state.image.real)
        if state.round is not None and not all(reasons):
            variance = model(part.problem, state)
        withheld = variance.new_tensor([torch.nan if r else 1 for r in reasons])
        errors.append(variance.sqrt() * per_image(part.problem.units.scale * withheld))
        notes.update(zip(part.rows.tolist(), reasons, strict=True))
    return assemble(parts, errors), [notes[row] for row in sorted(notes)]


def _doubts(part: Part, doubt: str | None) -> list[str | None]:
    if doubt:
        return [doubt] * len(part.rows)
    pairs = zip(
        part.problem.equations.normal.doubts(),
        part.state.restarts.tolist(),
        strict=True,
    )
    return [
        reason or ("the iteration diverged and was restarted" if restarts else None)
        for reason, restarts in pairs
    ]
