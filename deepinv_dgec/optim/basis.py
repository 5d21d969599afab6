r"""Learning the temporal basis in which a series is simplest.

The denoiser treats the components as independent, each with a variance that changes from place to place. The most
likely basis under that model has the least sum, over components and small blocks of wavelet coefficients, of
:math:`\log(\text{energy} + \text{floor})`. Where frames are alike, that is near their principal components. Where
they are unrelated, their edges lie in different places, and it is the frames themselves.
"""

from __future__ import annotations

import torch
from torch import Tensor

from deepinv_dgec.optim.iteration import State
from deepinv_dgec.physics.problem import Problem
from deepinv_dgec.physics.temporal import Basis
from deepinv_dgec.tensors import box_mean, choose, power

#: The iterations, counted from 0, before which the first basis is learnt anew.
RELEARN = (1, 3, 6, 9)
#: The side of a block of coefficients.
BLOCK = 4
#: Steps of the search, and the share of each pair's best angle that one takes.
STEPS, DAMPING = 8, 0.7
#: Keeps rounding from deciding the angle between two components that are alike.
RIDGE = 1.0
#: The side of the box that blurs the phase, twice.
BLUR = 7
#: A phase always fits some of the image's errors, so it must lower the cost to this share.
PHASE_PAYS = 0.95


@torch.no_grad()
def learn_basis(problem: Problem, state: State | None = None) -> Basis:
    """The basis for a series as it is known so far, with a phase if that makes it simpler."""
    old, subbands = problem.basis, problem.subbands
    assert old is not None
    if state is None or state.round is None:
        x = problem.equations.adjoint
        floor = subbands.mean(power(subbands.analyse(x)))
    else:
        # Unlike the denoiser's image, this one keeps what the present basis fails to describe.
        x, floor = state.round.first.images[:, 0], state.round.middle.variance
    floor = floor.mean(1, keepdim=True) + problem.noise.variance[:, None, None]
    frames, gains = old.frames(x), subbands.expand(floor.rsqrt())
    phase = _smooth_phase(frames)
    (plain, plain_cost), (turned, turned_cost) = (
        _search(_blocks(subbands.analyse(each) * gains[:, None]), old.matrix)
        for each in (frames, frames * phase.conj())
    )
    phased = turned_cost < PHASE_PAYS * plain_cost
    if not phased.any():
        return Basis(plain)
    return Basis(choose(phased, turned, plain), choose(phased, phase, 1))


def _smooth_phase(frames: Tensor) -> Tensor:
    """Each frame's phase against the first. It is summed from frame to frame, as late echoes wind too fast to blur."""
    earlier = torch.cat([frames[:, :1], frames[:, :-1]], 1)
    steps = (frames * earlier.conj()).sum(2)
    angles = box_mean(box_mean(steps, BLUR), BLUR).angle().cumsum(1)
    return torch.polar(torch.ones_like(angles), angles)[:, :, None]


def _blocks(coefficients: Tensor) -> Tensor:
    """``[B,T,S,H,W]`` becomes ``[B,T,blocks,pixels]``."""
    side = min(BLOCK, *coefficients.shape[3:])
    blocks = coefficients.unfold(3, side, side).unfold(4, side, side)
    return blocks.reshape(*blocks.shape[:2], -1, side**2)


def _search(blocks: Tensor, earlier: Tensor) -> tuple[Tensor, Tensor]:
    """Improve the best of the frames, the principal components and an earlier matrix. Return it with its cost."""
    flat = blocks.flatten(2)
    identity = Basis.identity(blocks).matrix
    starts = torch.stack([identity, torch.linalg.eigh(flat @ flat.mH)[1], earlier])
    best = torch.stack([_cost(start, blocks) for start in starts]).argmin(0)
    matrix = starts[best, torch.arange(len(best), device=best.device)]
    for _ in range(STEPS):
        matrix = _improved(matrix, blocks)
    return matrix, _cost(matrix, blocks)


def _rotated(matrix: Tensor, blocks: Tensor) -> Tensor:
    return (matrix.mH @ blocks.flatten(2)).view_as(blocks)


def _cost(matrix: Tensor, blocks: Tensor) -> Tensor:
    return power(_rotated(matrix, blocks)).mean(3).log1p().sum((1, 2))


def _improved(matrix: Tensor, blocks: Tensor) -> Tensor:
    """Turn all pairs of components at once, each towards the optimum of the cost's tangent bound."""
    c = _rotated(matrix, blocks)
    energy = power(c).mean(3)
    weights = 1 / (1 + energy)
    slope = (c * weights[..., None]).flatten(2) @ c.flatten(2).mH / c.shape[3]
    slope = slope - slope.mH
    cross = weights @ energy.mT
    cross = cross - cross.diagonal(dim1=1, dim2=2)[..., None]
    angles = torch.atan2(2 * slope.abs(), cross + cross.mT + RIDGE) / 2
    return matrix @ torch.linalg.matrix_exp(DAMPING * angles * slope.sgn())
