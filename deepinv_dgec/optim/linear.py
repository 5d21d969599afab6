"""D-GEC's first stage: the linear estimate that the measurements allow."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from deepinv_dgec.optim.cg import conjugate_gradient
from deepinv_dgec.optim.gec import Estimate, Message, divergence
from deepinv_dgec.physics.equations import Equations
from deepinv_dgec.physics.problem import Problem
from deepinv_dgec.physics.subbands import Subbands
from deepinv_dgec.tensors import box_mean, choose, per_image

MAX_ALPHA = 0.97
#: For a series whose coils or masks couple its components. A larger gain would feed the weak ones what an
#: unfinished solve leaves.
MAX_SERIES_ALPHA = 0.85
#: The share of the twin's input variance that follows the message's profile. The rest is spread evenly.
PROFILE_SHARE = 0.8
# Below this floor, a preconditioner is exact.
_ROUNDING = 1e-4


@dataclass(frozen=True, kw_only=True)
class LinearEstimate(Estimate):
    r"""The stage's output, with two stacks ``[B,2,S,H,W]`` of the real problem's image and the twin's."""

    #: :math:`\Psi^\top \hat c_1`.
    images: Tensor
    #: :math:`\Psi^\top (\hat c_1 - r_1)`, from which the next solve can start.
    corrections: Tensor


def solve_linear(
    message: Message,
    problem: Problem,
    equations: Equations,
    start: Tensor | None,
    steps: int,
    limits: Tensor | None = None,
    earlier: LinearEstimate | None = None,
) -> LinearEstimate:
    r"""
    Return :math:`\hat c_1 = (\gamma_w B^H B + \operatorname{Diag} \gamma_1)^{-1} (\gamma_w B^H y + \gamma_1 r_1)`.

    Beside the real problem it solves a *twin* whose truth is zero: its :math:`r_1` is a probe with the
    message's variances, and its :math:`y` is pure noise. The twin's solution is a draw of the stage's error,
    including what an unfinished solve leaves, and gives :math:`\alpha_1`.

    :param Equations equations: the problem's own, or those with its samples reweighted.
    :param torch.Tensor start: the corrections of an earlier call.
    :param int steps: conjugate-gradient steps.
    :param torch.Tensor limits: for each image, a smaller number of steps.
    :param LinearEstimate earlier: a call with nearly the same variances. Its twin is reused, which halves the work.
    """
    subbands, normal = problem.subbands, equations.normal
    noise_variance = problem.noise.variance[:, None, None]
    variance = message.variance.maximum(1e-3 * noise_variance)
    data, means = [equations.adjoint], [message.mean]
    if earlier is None:
        data.append(equations.noise * per_image(problem.noise.variance.sqrt()))
        means.append(
            problem.linear_probe * _spread(variance, message.profile, subbands).sqrt()
        )
    inputs = torch.stack(means)
    prior = subbands.synthesise(inputs)

    # Divided by gamma_w, and solved for the correction to r1. Where nothing is measured that
    # correction is zero, so the solver need not move in the directions in which it is slowest.
    weights = noise_variance / variance
    weigh = subbands.scaling(weights)
    precondition = normal.preconditioner(subbands.spectrum(weights))
    if start is None:
        start, residual = torch.zeros_like(prior), torch.stack(data) - normal(prior)
    else:
        start = start.transpose(0, 1)[: len(data)]
        residual = torch.stack(data).sub_(normal(prior + start)).sub_(weigh(start))
    corrections = conjugate_gradient(
        lambda x: normal(x) + weigh(x),
        residual,
        start,
        lambda x: subbands.project(precondition(x)),
        steps,
        limits,
    )

    images = prior + corrections
    outputs = subbands.analyse(images)
    if subbands.partial:
        inputs = subbands.analyse(prior)
    images, corrections = images.transpose(0, 1), corrections.transpose(0, 1)
    if earlier is None:
        twin = inputs[1], outputs[1]
        alpha = divergence(*twin, subbands).clamp(0, MAX_ALPHA)
        if problem.basis is not None:
            floor = torch.zeros_like(normal.spectrum[:, :1]) + normal.floor()
            coupled = floor.amax((1, 2, 3)) > _ROUNDING
            alpha = choose(coupled, alpha.clamp(max=MAX_SERIES_ALPHA), alpha)
    else:
        assert earlier.twin is not None
        twin, alpha = earlier.twin, earlier.alpha
        images = torch.cat([images, earlier.images[:, 1:]], 1)
        corrections = torch.cat([corrections, earlier.corrections[:, 1:]], 1)
    return LinearEstimate(
        outputs[0],
        alpha,
        twin=twin,
        seen=inputs[0],
        images=images,
        corrections=corrections,
    )


def _spread(variance: Tensor, profile: Tensor | None, subbands: Subbands) -> Tensor:
    """Spread each subband's variance over its coefficients, as the real error is spread."""
    if profile is None:
        return subbands.expand(variance)
    mean, variance = subbands.expand(torch.stack([subbands.mean(profile), variance]))
    shape = box_mean(profile / mean.clamp_min(1e-30), 3)
    return torch.lerp(variance, variance * shape, PROFILE_SHARE)
