"""One iteration of D-GEC, as a pure function of its state."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from deepinv_dgec.optim.denoising import DenoisedEstimate, denoise
from deepinv_dgec.optim.gec import Message, Round, damp, gec_round
from deepinv_dgec.optim.linear import LinearEstimate, solve_linear
from deepinv_dgec.optim.safeguard import HARMLESS, Safeguard, choose_message
from deepinv_dgec.optim.settings import PARAMS, Params
from deepinv_dgec.optim.start import initial_message, shown_variance, solver_effort
from deepinv_dgec.physics.equations import Equations
from deepinv_dgec.physics.noise_model import NoiseModel
from deepinv_dgec.physics.problem import Problem
from deepinv_dgec.tensors import choose, inner, per_image

#: The iterations, counted from 0, whose residuals correct the noise model.
REFITS = (2, 3, 5)
#: After them, the twin is solved only once in this many iterations.
TWIN_EVERY = 3
#: From this iteration on, the image is the mean of the last two. Before, the older one would hold it back.
AVERAGE_FROM = 5
#: The steps are shortened when the gap grows by this factor in one iteration.
GAP_GROWTH = 1.2
#: An image that has diverged this often is left at its best iterate.
MAX_RESTARTS = 3
#: With a denoiser that does not predict its error, each variance keeps at least this share per iteration.
FASTEST_DECAY = 0.5


@dataclass(frozen=True)
class State:
    """
    All that one iteration hands to the next. Images are complex ``[B,S,H,W]``, in the problem's units.

    Every tensor has the batch as its first axis, so that finished images can be taken out.
    """

    #: The number of iterations so far.
    iteration: int
    #: The estimate. Until an iteration succeeds, that of zero filling.
    image: Tensor
    #: :math:`r_1` and :math:`v_1`, and the :math:`r_1` before.
    message: Message
    previous_mean: Tensor
    #: The noise as learnt so far, and the equations that follow from it, or ``None`` if they are yet to be formed.
    noise: NoiseModel
    equations: Equations | None
    #: The best iterate, and ``[B]``, how often the run went back to it.
    safeguard: Safeguard
    restarts: Tensor
    #: ``[B]``: how often the steps were shortened.
    brakes: Tensor
    #: The last estimate, and the mean of its last two.
    latest: Tensor
    average: Tensor
    #: ``[B]``: the squared change of that mean, and the squared gap between the stages, over the predicted error.
    change: Tensor
    gap: Tensor
    #: The share of its proposal that each subband last took.
    stepsize: Tensor
    #: ``[B]``: whether the image has come to rest.
    converged: Tensor
    #: ``[B]``: each image's factor on the conjugate-gradient steps, and the least and the largest of them.
    effort: Tensor
    effort_range: tuple[float, float]
    #: The linear stage's warm start.
    corrections: Tensor | None = None
    #: What the last iteration computed.
    round: Round[LinearEstimate, DenoisedEstimate] | None = None


def initial_state(problem: Problem, init: Tensor | None = None) -> State:
    """The state before the first iteration. ``init`` is a first guess of the image."""
    message, image = initial_message(problem, init), problem.equations.adjoint
    energy, draw = inner(image, image), problem.equations.noise
    noise = problem.noise.variance * inner(draw, draw)
    effort = solver_effort(problem)
    least, most = torch.stack(effort.aminmax()).tolist()
    return State(
        iteration=0,
        image=image,
        message=message,
        previous_mean=message.mean,
        noise=problem.noise,
        equations=problem.equations,
        safeguard=Safeguard.start(message, image, noise),
        restarts=torch.zeros_like(energy, dtype=torch.long),
        brakes=torch.zeros_like(energy, dtype=torch.long),
        latest=image,
        average=image,
        change=torch.ones_like(energy),
        gap=torch.ones_like(energy),
        stepsize=torch.ones_like(message.variance),
        converged=energy == 0,
        effort=effort,
        effort_range=(least, most),
    )


def step(
    state: State,
    problem: Problem,
    denoiser: nn.Module,
    params: Params = PARAMS,
    strength: float = 1.0,
) -> State:
    """
    Run one iteration. It changes none of its arguments, reads nothing back from the device, and is differentiable.

    :param State state: from :func:`initial_state` or from the step before.
    :param deepinv_dgec.physics.Problem problem: the measurements.
    :param torch.nn.Module denoiser: the denoiser.
    :param params: the iteration's constants, as in ``params_algo`` of :class:`~deepinv_dgec.DGEC`.
    :param float strength: factor on the noise that the denoiser is told of.
    """
    iteration, equations = state.iteration, current_equations(state, problem)
    steps, limits = _cg_steps(state, params)
    one_coil, series = equations.normal.diagonal, problem.basis is not None
    # The components of a series go on changing their variances, and oscillate with a stale twin.
    reuse = _reuses_twin(iteration) and not series
    linear = partial(
        solve_linear,
        problem=problem,
        equations=equations,
        start=state.corrections,
        steps=steps,
        limits=limits,
        earlier=state.round.first if state.round and reuse else None,
    )
    # A denoiser's errors differ between two views of an image, and partly cancel in their mean.
    denoising = partial(
        denoise,
        problem=problem,
        denoiser=denoiser,
        strength=strength,
        turned=iteration % 2 == 1,
    )
    result = gec_round(state.message, linear, denoising, problem.subbands)
    first, second = result.first, result.second

    error = _total_error(result, problem)
    gap = _squared_distance(second.mean, first.mean)
    healthy, safeguard = state.safeguard.check(
        iteration, state.message, first.images[:, 0], gap, error
    )
    restarts = state.restarts + ~healthy
    # Unlike the iterates, which alternate, the mean of the last two comes to rest.
    # In a series, only the linear stage keeps all that was measured of a change in a single frame.
    latest = first.images[:, 0] if series else second.image
    average = latest.lerp(state.latest, 0.5)
    change = _squared_distance(average, state.average) / error
    image = average if iteration >= AVERAGE_FROM else latest
    # With one coil, and in a series, small details go on gaining contrast after the image as a whole has settled.
    tolerance = params["tolerance"] * (1, 0.5, 0.05)[one_coil + series]
    gap = gap / error
    # A gap that grows, though the problem is the same, is the start of an oscillation.
    grows = (gap > (GAP_GROWTH * state.gap).clamp_min(HARMLESS)) & (
        state.safeguard.reference < torch.inf
    )
    brakes = state.brakes + (grows | ~healthy)
    size = step_size(iteration, first.alpha, brakes, params)
    message = _damped(
        state, result, size, (restarts == 0).to(gap.dtype) * params["momentum"], problem
    )
    new = replace(
        state,
        iteration=iteration + 1,
        # An image that has diverged once shows only its best iterate.
        image=choose(restarts > 0, safeguard.image, image),
        message=choose_message(healthy, message, safeguard.message),
        previous_mean=state.message.mean,
        equations=equations,
        safeguard=safeguard,
        restarts=restarts,
        latest=latest,
        average=average,
        change=change,
        gap=gap,
        brakes=brakes,
        stepsize=size,
        converged=healthy & (change <= tolerance) & (iteration > REFITS[0]),
        # The first correction is the whole image, which is no guide to the next.
        corrections=choose(healthy, first.corrections, 0) if iteration else None,
        round=result,
    )
    return _refitted(new, problem, first) if iteration in REFITS else new


def current_equations(state: State, problem: Problem) -> Equations:
    """The normal equations under the state's noise model."""
    if state.equations is not None:
        return state.equations
    assert problem.samples is not None
    return problem.samples.weighted(state.noise.factors)


def step_size(iteration: int, alpha: Tensor, brakes: Tensor, params: Params) -> Tensor:
    r"""The share of its proposal that each subband takes, given its :math:`\alpha_1`. Iterations count from 0."""
    # The start holds nothing worth keeping, so the first step is a whole one. Where hardly anything is measured,
    # the Onsager correction magnifies every flaw of the denoiser, and long steps would make the image oscillate.
    size = (params["cap"] * (1 - alpha)).clamp(
        max=params["stepsize"] if iteration else 1
    )
    # Each pass of the denoiser adds a little detail at frequencies that no measurement restrains. Without a
    # bound on the sum of the steps, that slowly piles up.
    fade = min(1, params["fade_after"] / (iteration + 1)) ** 3
    return size * (fade * params["brake"] ** brakes)[:, None, None]


def _reuses_twin(iteration: int) -> bool:
    """Once the noise model is fixed the variances change slowly, and a twin serves for several iterations."""
    since = iteration - REFITS[-1] - 1
    return since > 0 and since % TWIN_EVERY != 0


def _cg_steps(state: State, params: Params) -> tuple[int, Tensor | None]:
    """The most steps of the linear stage, and each image's own number where they differ. A cold start takes twice as many."""
    base = params["cg_steps"] * (1 if state.iteration else 2)
    least, most = (max(round(base * effort), 1) for effort in state.effort_range)
    return most, None if least == most else (base * state.effort).round().clamp_min(1)


def _squared_distance(a: Tensor, b: Tensor) -> Tensor:
    difference = (a - b).detach()
    return inner(difference, difference)


def _total_error(result: Round, problem: Problem) -> Tensor:
    """The predicted squared error of each image, which is not finite if the round has failed."""
    subbands, error = problem.subbands, result.second.error
    if error is None:
        variance = result.second.alpha * result.middle.variance
        error = subbands.expand(variance) * subbands.occupancy
    return error.detach().sum((1, 2, 3))


def _damped(
    state: State, result: Round, size: Tensor, momentum: Tensor, problem: Problem
) -> Message:
    """Move part of the way to the proposal, with momentum."""
    old, subbands = state.message, problem.subbands
    new = damp(old, result.proposal, size, subbands)
    if state.iteration >= 2:
        move = old.mean - state.previous_mean
        new = replace(new, mean=new.mean.addcmul(per_image(momentum), move))
    if result.second.error is not None:
        return new
    # A divergence gives the variance only for a posterior mean. With other denoisers it sinks too fast, and they
    # are told of too little noise to remove the error that is left.
    shown = shown_variance(problem, subbands.synthesise(new.mean))
    shown = shown - problem.noise.variance[:, None, None]
    least = shown.maximum(FASTEST_DECAY * old.variance)
    return replace(new, variance=new.variance.maximum(least))


def _refitted(state: State, problem: Problem, linear: LinearEstimate) -> State:
    """Correct the noise model from the linear stage's residuals."""
    if problem.samples is None:
        return state
    noise = state.noise.refitted(problem.samples, linear.images.transpose(0, 1))
    moved = (noise.factors / state.noise.factors).log().abs().amax(1) > 0.06
    return replace(
        state, noise=noise, equations=None, safeguard=state.safeguard.reset(moved)
    )
