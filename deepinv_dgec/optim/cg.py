"""Preconditioned conjugate gradients on a batch of independent systems."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from deepinv_dgec.tensors import inner, per_image


def conjugate_gradient(
    operator: Callable[[Tensor], Tensor],
    residual: Tensor,
    x: Tensor,
    preconditioner: Callable[[Tensor], Tensor],
    steps: int,
    limits: Tensor | None = None,
) -> Tensor:
    """
    Improve ``x`` towards the solution of ``operator(x) = b``.

    deepinv's solver takes no preconditioner, and stops a batch as a whole, which couples its images. This one
    takes a fixed number of steps. That both maps are Hermitian and positive definite is not checked.
    Autograd can pass through it.

    :param operator: the matrix, acting on complex ``[...,S,H,W]``. Each leading index is its own system.
    :param torch.Tensor residual: ``b - operator(x)``.
    :param torch.Tensor x: the start.
    :param preconditioner: an approximate inverse of the matrix.
    :param int steps: number of steps.
    :param torch.Tensor limits: for each system, a smaller number.
    """
    direction = preconditioner(residual)
    energy = inner(residual, direction)
    # Once a system is solved to rounding, further steps would divide noise by noise.
    solved = (100 * torch.finfo(energy.dtype).eps ** 2 * energy).clamp_min(1e-30)
    for step in range(1, steps + 1):
        response = operator(direction)
        active = (
            energy > solved if limits is None else (energy > solved) & (limits >= step)
        )
        length = energy / torch.where(active, inner(direction, response), torch.inf)
        x = _add(x, length, direction)
        if step < steps:
            residual = _add(residual, length, response, -1)
            search = preconditioner(residual)
            energy, previous = inner(residual, search), energy
            direction = _add(search, energy / previous.maximum(solved), direction)
    return x


def _add(x: Tensor, factors: Tensor, y: Tensor, sign: int = 1) -> Tensor:
    """Add a real multiple of each image of ``y``."""
    parts = torch.view_as_real(x).addcmul(
        per_image(factors)[..., None], torch.view_as_real(y), value=sign
    )
    return torch.view_as_complex(parts)
