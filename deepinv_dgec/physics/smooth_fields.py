"""Smooth fields of coil vectors on a coarse grid that spans the image from edge to edge.

A coil's sensitivity does not repeat from one edge of the image to the other, so nothing
here is periodic. Fields are ``[GRID, GRID, N]``.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor
from torch.nn.functional import pad

from deepinv_dgec.tensors import power

#: Points along each axis.
GRID = 32

_DEGREE = 8
# The cost of a polynomial's constant term, and its growth with each degree.
_STIFFNESS, _GROWTH = 0.1, 5.0
# Each step of the fit is drawn this strongly to the last one.
_INERTIA = 0.1
_STEPS = 4


def unit(vectors: Tensor, dim: int = -1) -> Tensor:
    """Complex vectors scaled to a norm of 1. Zeros stay zero."""
    return vectors * power(vectors).sum(dim, keepdim=True).clamp(min=1e-30).rsqrt()


def grid_waves(size: int, frequencies: Tensor, points: int = GRID) -> Tensor:
    """``[points, frequencies]`` Fourier waves, from the first of ``size`` pixels to the last."""
    position = torch.linspace(-(size // 2), (size - 1) // 2, points) / size
    return torch.exp(2j * math.pi * position[:, None] * frequencies)


def small_waves(size: int, count: int, points: int) -> Tensor:
    """``[points, count]``: the inverse transform from the middle of ``size`` samples to a small image."""
    return grid_waves(size, torch.arange(count) - count // 2, points) / points**0.5


def polynomials(points: int, degree: int) -> Tensor:
    """Legendre's polynomials from edge to edge, as ``[points, degree + 1]`` with an rms near 1."""
    values = np.polynomial.legendre.legvander(np.linspace(-1, 1, points), degree)
    return torch.from_numpy(values * np.sqrt(2 * np.arange(degree + 1) + 1))


def plane_polynomials(size: Sequence[int], degree: int) -> tuple[Tensor, Tensor]:
    """The products of :func:`polynomials` up to a total degree, as ``[pixels, terms]``, and each one's degree."""
    down, total = torch.triu_indices(degree + 1, degree + 1)
    rows, columns = (polynomials(n, degree) for n in size)
    return (rows[:, None, down] * columns[:, total - down]).flatten(0, 1), total


@lru_cache(maxsize=16)
def _spline(points: int) -> np.ndarray:
    return CubicSpline(np.linspace(0, 1, GRID), np.eye(GRID))(np.linspace(0, 1, points))


def refine(x: Tensor, size: tuple[int, int]) -> Tensor:
    """Interpolate ``[..., GRID, GRID]``. torch's bicubic kernel would leave a ripple on every slope."""
    rows, columns = (torch.from_numpy(_spline(n)).to(x) for n in size)
    return rows @ (x @ columns.T)


def unwind(field: Tensor) -> Tensor:
    """Turn each vector's phase so that neighbours differ least, and never wind around a point.

    Aligning to a reference coil, or to the neighbours' mean, leaves such poles. Here the phase
    is first carried along the rows, which cannot make one, and then only changed smoothly.
    """
    down = (field[:-1].conj() * field[1:]).sum(-1).angle()
    across = (field[:, :-1].conj() * field[:, 1:]).sum(-1).angle()
    phase = pad(down[:, :1].cumsum(0), (0, 0, 1, 0)) + pad(across.cumsum(1), (1, 0))
    # The turn around each cell does not depend on the phases, and piles up along the rows.
    turn = down.diff(dim=1) - across.diff(dim=0)
    left = pad(((turn + math.pi) % (2 * math.pi) - math.pi).cumsum(1), (1, 0))
    # Poisson's equation spreads it evenly. Cosines diagonalise it.
    frequency = torch.arange(GRID).to(phase) * (math.pi / GRID)
    cosines = torch.cos((torch.arange(GRID).to(phase)[:, None] + 0.5) * frequency)
    cosines = cosines / torch.linalg.vector_norm(cosines, dim=0)
    stiffness = 2 - 2 * frequency.cos()
    source = cosines.diff(dim=0).T @ left @ cosines
    spread = source / (stiffness[:, None] + stiffness).clamp(min=1e-3)
    return field * torch.exp(-1j * (phase + cosines @ spread @ cosines.T))[..., None]


def fit_field(cost: Tensor, start: Tensor, weight: Tensor) -> Tensor:
    """The unit field :math:`s` along a polynomial with the least sum of :math:`s^H C s`.

    Where ``cost`` ``[GRID, GRID, N, N]`` leaves several directions free, the field goes on as
    it came. ``start`` sets its phase, where ``weight`` ``[GRID, GRID]`` is large.
    """
    coils, device = start.shape[-1], start.device
    line = polynomials(GRID, _DEGREE).to(device) / math.sqrt(GRID)
    count = line.shape[1]
    i, total = torch.triu_indices(count, count, device=device)
    j = total - i
    basis = (line[:, None, i] * line[:, j]).flatten(0, 1).to(torch.complex128)

    # The normal equations separate by axis, which is far cheaper than using the basis.
    inertia = _INERTIA * weight[..., None]
    local = cost.to(basis) + torch.diag_embed(inertia.expand_as(start))
    pairs = (line[:, :, None] * line[:, None]).flatten(1).T
    halfway = (pairs @ torch.view_as_real(local).flatten(1)).view(len(pairs), GRID, -1)
    moments = torch.view_as_complex((pairs @ halfway).view(-1, coils, coils, 2))
    rows, columns = (k[:, None] * count + k for k in (i, j))
    penalty = (_STIFFNESS * _GROWTH**total).repeat_interleave(coils)
    normal = (
        moments[rows * len(pairs) + columns].transpose(1, 2).reshape(len(penalty), -1)
    )
    normal.diagonal().add_(penalty)
    factors, pivots, _ = torch.linalg.lu_factor_ex(normal)

    field = start.to(basis)
    for _ in range(_STEPS):
        target = basis.T @ (inertia * field).flatten(0, 1)
        terms = torch.linalg.lu_solve(factors, pivots, target.reshape(-1, 1))
        field = unit((basis @ terms.reshape(-1, coils)).view(start.shape))
    return field.to(start)
