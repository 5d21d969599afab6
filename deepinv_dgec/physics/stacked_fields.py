"""Coarse fields of coil vectors, made smooth from one slice of a volume to the next.

Each slice's maps come with a smooth phase of their own, which its image would inherit. Fields are
``[N, GRID, GRID]``, and weights ``[GRID, GRID]``.
"""

from __future__ import annotations

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from deepinv_dgec.physics.smooth_fields import GRID, plane_polynomials, unit

# The degree of the phase between two fields, and the cost of its terms beside a weight of 1 everywhere.
_DEGREE, _RIDGE = 10, 1e-6
# The cost of the third and of the first differences across slices, beside a weight of 1. The latter only settles
# what lies beyond the last field.
_STIFFNESS, _FRICTION = 0.03, 1e-5


def phase_between(field: Tensor, reference: Tensor, weight: Tensor) -> Tensor:
    """The smooth, unwrapped phase by which ``field`` is ahead of ``reference``. It has no poles, wherever they differ."""
    overlap = (reference.conj() * field).sum(0)
    weight = (weight * overlap.abs().square()).double()
    weight = weight / weight.mean().clamp(min=1e-30)
    basis, degrees = (x.to(weight) for x in plane_polynomials((GRID, GRID), _DEGREE))
    basis = basis.view(GRID, GRID, -1)
    ridge = (_RIDGE * GRID**2 * (1 + degrees) ** 2).diag()

    def fit(terms: Tensor, values: Tensor, weights: Tensor, scale: float) -> Tensor:
        weighted = terms.T * weights
        normal = weighted @ terms + scale * ridge
        return basis @ torch.linalg.solve(normal, weighted @ values.to(terms))

    # Slopes do not wrap, so they come first.
    slopes = [
        (
            (b[1:] - b[:-1]).flatten(0, 1),
            (o[1:] * o[:-1].conj()).angle().flatten(),
            w[1:].minimum(w[:-1]).flatten(),
        )
        for b, o, w in [
            (basis, overlap, weight),
            (basis.transpose(0, 1), overlap.T, weight.T),
        ]
    ]
    terms, values, weights = map(torch.cat, zip(*slopes, strict=True))
    phase = fit(terms, values, weights, 1 / GRID)
    phase = phase + (weight * overlap * torch.exp(-1j * phase)).sum().angle()
    left = (overlap * torch.exp(-1j * phase)).angle()
    phase = phase + fit(basis.flatten(0, 1), left.flatten(), weight.flatten(), 1)
    return phase.to(overlap.real)


class StackedFields:
    """
    A smooth curve through the ``fields`` of some slices, at ascending ``positions`` among ``count``.

    The phase is carried outwards from the best field, so it changes no more between slices than it must.
    """

    def __init__(
        self, fields: Tensor, weights: Tensor, positions: list[float], count: int
    ) -> None:
        fields, best = fields.clone(), int(weights.sum((1, 2)).argmax())
        onwards = [(n - 1, n) for n in range(best + 1, len(fields))]
        for known, new in onwards + [(n + 1, n) for n in reversed(range(best))]:
            both = weights[known].minimum(weights[new])
            fields[new] *= torch.exp(
                -1j * phase_between(fields[new], fields[known], both)
            )
        nodes = max(min(count, GRID), 2)
        eye = np.eye(nodes)
        self._spline = CubicSpline(np.linspace(0, max(count - 1, 1), nodes), eye)
        seen = torch.from_numpy(self._spline(positions)).to(weights.device)
        bends, slopes = (torch.from_numpy(np.diff(eye, n, 0)).to(seen) for n in (3, 1))
        weighted = seen.T * weights.flatten(1).T[:, None]
        cost = _STIFFNESS * bends.T @ bends + _FRICTION * slopes.T @ slopes
        smoother = torch.linalg.solve(weighted @ seen + cost, weighted).to(fields)
        values = smoother @ fields.flatten(2).permute(2, 0, 1)
        self._nodes = values.permute(2, 0, 1).unflatten(1, (GRID, GRID))

    def at(self, position: float) -> Tensor:
        """The unit field of one slice."""
        return unit(
            self._nodes @ torch.from_numpy(self._spline(position)).to(self._nodes), 0
        )
