"""Preconditioned conjugate gradients on a batch of independent systems."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from deepinv_dgec.physics.encoding import per_image


def inner(a: Tensor, b: Tensor) -> Tensor:
    """Real inner product of complex ``[...,S,H,W]`` over the last three axes."""
    return (torch.view_as_real(a) * torch.view_as_real(b)).sum((-4, -3, -2, -1))


def conjugate_gradient(
    operator: Callable[[Tensor], Tensor],
    residual: Tensor,
    x: Tensor,
    preconditioner: Callable[[Tensor], Tensor],
    steps: int | Tensor,
) -> Tensor:
    """
    Improve ``x`` towards the solution of ``operator(x) = b``.

    deepinv's solver takes no preconditioner, and stops a batch as a whole, which couples its images. This one
    takes a fixed number of steps. That both maps are Hermitian and positive definite is not checked.

    :param operator: the matrix, acting on complex ``[...,S,H,W]``. Each leading index is its own system.
    :param torch.Tensor residual: ``b - operator(x)``.
    :param torch.Tensor x: the start.
    :param preconditioner: an approximate inverse of the matrix.
    :param int, torch.Tensor steps: number of steps, for all systems or for each.
    """
    x, residual = x.clone(), residual.clone()
    direction = preconditioner(residual)
    energy = inner(residual, direction)
    # Once a system is solved to rounding, further steps would divide noise by noise.
    solved = 1e-12 * energy + 1e-30
    most = int(torch.as_tensor(steps).max())
    for step in range(most):
        response = operator(direction)
        active = (energy > solved) & (step < steps)
        length = torch.where(active, energy / inner(direction, response), 0)
        lengths = per_image(length).to(x.dtype)
        x.addcmul_(lengths, direction)
        if step + 1 < most:
            search = preconditioner(residual.addcmul_(lengths, response, value=-1))
            energy, previous = inner(residual, search), energy
            keep = per_image(energy / previous.maximum(solved)).to(x.dtype)
            direction = search.addcmul(keep, direction)
    return x
