"""The faults that eddy currents give a radial scan, found from the disagreement of its spokes."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import normalize

from deepinv_dgec.physics.centre import Centre
from deepinv_dgec.physics.nufft import Trajectory
from deepinv_dgec.tensors import power

_STEPS = 8
#: The faults are corrected if that leaves less than this share of the residual.
_CONVINCING = 0.8
#: A spoke that reaches fewer cycles past the centre is half a spoke.
_PAST = 0.75
#: The cycles by which a spoke may stray from the line between its ends.
_BENT = 0.25
#: Fewest redundant samples, over all coils, that five numbers are fitted to.
_EVIDENCE = 40


def directions(trajectory: Trajectory) -> Tensor | None:
    """The unit vectors ``[shots,2]`` along which the spokes run, or ``None`` if the shots are not spokes."""
    points = (
        trajectory.points
        * max(trajectory.size)
        / trajectory.points.new_tensor(trajectory.size)
    )
    used = trajectory.mask.int()
    shots = torch.arange(len(used), device=used.device)
    first, last = points[shots, used.argmax(1)], points[shots, used.cumsum(1).argmax(1)]
    along, lengths = normalize(last - first, dim=-1), (last - first).norm(dim=-1)
    # A shot that returns to its start, as a rewound spiral does, has no direction.
    beyond = ((points - first[:, None]).norm(dim=-1) - lengths[:, None]) * used
    if beyond.max() > _BENT or lengths.max() < _BENT:
        return None
    across = points[..., 0] * along[:, 1:] - points[..., 1] * along[:, :1]
    offsets = across[shots, used.argmax(1)][:, None]
    straight = ((across - offsets) * used).abs().max() < _BENT
    return along if straight and offsets.abs().max() < 2 else None


def are_half_spokes(trajectory: Trajectory) -> bool:
    """Whether the shots are spokes that start or end at the centre, and so do not cross."""
    if (along := directions(trajectory)) is None:
        return False
    radii = (trajectory.points * along[:, None]).sum(-1) * trajectory.mask
    low, high = radii.aminmax(dim=1)
    return bool(torch.minimum(-low, high).max() < _PAST)


def effects(trajectory: Trajectory) -> Tensor | None:
    r"""
    ``[shots,3,5]``: how far each spoke moves along both axes, and turns in phase, for each of five faults.

    Gradient delays shift the spoke along :math:`n` by :math:`S n`. The first three faults are :math:`S_{11}`,
    :math:`S_{22}` and :math:`S_{12}`, in cycles per field of view. The others are :math:`\phi`, in radians, for
    the phase :math:`\phi \cdot n`.
    """
    if (along := directions(trajectory)) is None:
        return None
    table = along.new_zeros(len(along), 3, 5)
    table[:, 0, [0, 2]], table[:, 1, [2, 1]], table[:, 2, 3:] = along, along, along
    table[:, :2] *= along.new_tensor(trajectory.size)[:, None] / max(trajectory.size)
    return table


def find_faults(centre: Centre, trajectory: Trajectory) -> Tensor | None:
    """The five faults of :func:`effects` with which the spokes agree best, if they then agree clearly better."""
    table = effects(trajectory)
    if table is None or centre.redundancy.sum() * len(centre.samples) < _EVIDENCE:
        return None
    # Half spokes agree better the farther they are pushed apart, and decay looks like a delay to them.
    if are_half_spokes(trajectory):
        return None
    table = table[centre.shots].double()

    def mended(faults: Tensor) -> Centre:
        change = table @ faults
        samples = centre.samples * torch.exp(-1j * change[:, 2])
        return Centre(
            samples, centre.points + change[:, :2], centre.shots, centre.places
        )

    faults, best = table.new_zeros(5), centre
    guess = _echo_offsets(centre, table)
    if (
        guess.abs().max() > 0.3
        and (candidate := mended(guess)).unexplained < best.unexplained
    ):
        faults, best = guess, candidate
    for _ in range(_STEPS):
        slopes = torch.cat([best.slopes(), 1j * best.samples[None]])
        slopes = torch.view_as_real(
            best.leave(torch.einsum("anm,map->pnm", slopes, table + 0j))
        )
        change = _solve(
            slopes.flatten(1).T, torch.view_as_real(best.residual).flatten()
        )
        if (
            change.abs().max() < 0.003
            or (candidate := mended(faults + change)).unexplained > best.unexplained
        ):
            break
        faults, best = faults + change, candidate
    return faults if best.unexplained < _CONVINCING * centre.unexplained else None


def _solve(matrix: Tensor, target: Tensor) -> Tensor:
    """Least squares, with zeros for what the spokes' angles leave open."""
    return torch.linalg.pinv(matrix.T @ matrix, rtol=1e-5, hermitian=True) @ (
        matrix.T @ target
    )


def _echo_offsets(centre: Centre, table: Tensor) -> Tensor:
    """The delays that move each spoke's peak to the centre. From zero, Gauss-Newton steps do not find long ones."""
    weights = power(centre.samples).sum(0)
    weights, along = weights / weights.max(), table[:, 2, 3:]
    return _solve(
        weights[:, None] * (along[:, None] @ table[:, :2])[:, 0],
        -weights * (centre.points * along).sum(1),
    )
