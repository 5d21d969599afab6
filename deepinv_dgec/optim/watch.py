"""What users see of a run in progress, in their own units."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from deepinv_dgec.optim.batch import Part, assemble


@dataclass(frozen=True)
class DGECState:
    """
    What a callback sees after each iteration. Images are real ``[B,2,H,W]``, in the data's units.

    Values per subband are ``[B,n_subbands]``, or ``[B,S,n_subbands]`` for several sets of maps. An image that has
    finished keeps its last values.
    """

    #: Counts from 1.
    iteration: int
    #: The estimate, :math:`\Psi^\top \hat c_2`.
    estimate: Tensor
    #: The denoiser's input, :math:`\Psi^\top r_2`.
    denoiser_input: Tensor
    #: The draw of that input's error, :math:`e`.
    noise: Tensor
    #: :math:`v_2`, the predicted mean squared magnitude of that error in each subband.
    variance: Tensor
    #: :math:`\alpha_1` and :math:`\alpha_2`, per subband.
    alpha_linear: Tensor | None = None
    alpha_denoiser: Tensor | None = None
    #: The share of its proposal that each subband took.
    stepsize: Tensor | None = None
    #: ``[B]``: :math:`\|\hat c_2 - \hat c_1\|^2` over the predicted squared error. It closes as the image converges.
    gap: Tensor | None = None


def observe(parts: list[Part]) -> DGECState:
    """Describe a whole batch."""
    columns = zip(*map(_describe, parts), strict=True)
    iteration = max(part.state.iteration for part in parts)
    return DGECState(iteration, *(assemble(parts, list(c)) for c in columns))


def _describe(part: Part) -> list[Tensor]:
    state, units = part.state, part.problem.units
    images = [state.image] * 3
    subbands = [torch.zeros_like(state.message.variance)] * 3
    # A blank image has had no iteration.
    if (last := state.round) is not None:
        images[1:] = last.second.noisy, last.second.draw
        variance = last.middle.variance * units.scale[:, None, None].square()
        subbands = [variance, last.first.alpha, last.second.alpha]
    return [
        *map(part.problem.to_user, images),
        *(values.squeeze(1) for values in (*subbands, state.stepsize)),
        state.gap,
    ]
