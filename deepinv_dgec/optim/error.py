"""The predicted error of a reconstruction, per pixel, and the cases where it cannot be trusted."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from deepinv_dgec.models.error_net import ErrorNet, fingerprint
from deepinv_dgec.models.weights import PACKAGED, load_weights
from deepinv_dgec.optim.batch import Part, assemble
from deepinv_dgec.optim.denoising import predicts_error
from deepinv_dgec.optim.error_features import gather_evidence
from deepinv_dgec.optim.iteration import State
from deepinv_dgec.physics.problem import Problem
from deepinv_dgec.tensors import constant, per_image

MIN_STRENGTH = 0.75


class ErrorModel(Protocol):
    """Turns the last state of a run into its error map."""

    def __call__(self, problem: Problem, state: State) -> Tensor:
        """Return the expected squared error of each pixel of ``state.image``, in the problem's units."""

    def fits(self, denoiser: nn.Module) -> bool:
        """Whether this model was fitted to the errors of ``denoiser``."""


class LearntErrorModel:
    """
    The denoiser's own map, with the total and the distribution that a small network finds.

    :param str, pathlib.Path path: a file of :func:`~deepinv_dgec.training.train_error_map`.
    """

    def __init__(self, path: str | Path) -> None:
        # On the meta device its first weights draw no random numbers.
        with torch.device("meta"):
            network = ErrorNet()
        network.to_empty(device="cpu").float()
        self.network = load_weights(path, network).requires_grad_(False)

    def __call__(self, problem: Problem, state: State) -> Tensor:
        """Return the expected squared error of each pixel of ``state.image``, in the problem's units."""
        evidence = gather_evidence(problem, state)
        # Its grids are so small that the network stays on the CPU, whatever the device.
        inputs = (
            x.cpu() for x in (evidence.spectral, evidence.spatial, evidence.overall)
        )
        spectrum, factor = (x.to(evidence.unit) for x in self.network(*inputs))
        factor = factor - factor.amax((2, 3), keepdim=True)
        factor = interpolate(factor, evidence.shape.shape[1:], mode="bilinear")
        shape = evidence.shape * factor[:, 0].exp()
        total = spectrum.exp().mean((2, 3))[..., None] * evidence.unit
        return (shape * (total / shape.mean((1, 2), keepdim=True))).view_as(state.image)

    def fits(self, denoiser: nn.Module) -> bool:
        """Whether this model was fitted to the errors of ``denoiser``."""
        return torch.equal(self.network.get_buffer("denoiser"), fingerprint(denoiser))


@constant
def _packaged() -> list[LearntErrorModel]:
    return [
        LearntErrorModel(path.with_stem(f"{path.stem}_error"))
        for path in PACKAGED.values()
    ]


def packaged_error_model(denoiser: nn.Module) -> ErrorModel:
    """The model in this package that was fitted to a denoiser, or else that of the default one."""
    return next(
        (model for model in _packaged() if model.fits(denoiser)), _packaged()[0]
    )


def doubt_about(denoiser: nn.Module, strength: float, problem: Problem) -> str | None:
    """Why no image that this denoiser made can have an error map, or ``None``."""
    if not predicts_error(denoiser, problem):
        return "the denoiser does not predict its error in these subbands"
    if min(problem.subbands.img_size) < 2:
        return "the image is a single row or column"
    if strength < MIN_STRENGTH:
        return f"with a strength below {MIN_STRENGTH} the denoiser overlooks part of its error"
    return None


def predict_error(
    parts: list[Part], model: ErrorModel, doubt: str | None
) -> tuple[Tensor, list[str | None]]:
    """Return the rms error of each pixel, ``[B,S,H,W]`` or ``[B,S,T,H,W]``, and per image why it was withheld as NaN."""
    errors, notes = [], dict[int, str | None]()
    for part in parts:
        state, reasons = part.state, _doubts(part, doubt)
        # A blank image has had no iteration, and has no error.
        variance = torch.zeros_like(state.image.real)
        if state.round is not None and not all(reasons):
            caution = part.problem.equations.normal.caution()
            variance = caution * model(part.problem, state)
        withheld = variance.new_tensor([torch.nan if r else 1 for r in reasons])
        gain = per_image(part.problem.units.scale * withheld)
        if (basis := part.problem.basis) is not None:
            variance = basis.spread(variance).transpose(1, 2)
            gain = gain[..., None]
        errors.append(variance.sqrt() * gain)
        notes.update(zip(part.rows.tolist(), reasons, strict=True))
    return assemble(parts, errors), [notes[row] for row in sorted(notes)]


def _doubts(part: Part, doubt: str | None) -> list[str | None]:
    """The operator's reason comes first, for it bears on the image too."""
    pairs = zip(
        part.problem.equations.normal.doubts(),
        part.state.restarts.tolist(),
        strict=True,
    )
    return [
        reason
        or doubt
        or ("the iteration diverged and was restarted" if restarts else None)
        for reason, restarts in pairs
    ]
