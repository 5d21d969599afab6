"""Changing a series' basis between two iterations."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from deepinv_dgec.optim.gec import Message
from deepinv_dgec.optim.iteration import State
from deepinv_dgec.physics.problem import Problem
from deepinv_dgec.physics.temporal import Basis, in_basis, mix
from deepinv_dgec.tensors import power

#: The change of a basis' phase is smooth, so every so many pixels show it.
_STRIDE = 8


def rebase(problem: Problem, state: State, basis: Basis) -> tuple[Problem, State]:
    """The same problem and iterate, in the components of another basis."""
    old, subbands = problem.basis, problem.subbands
    assert old is not None
    shares = _shares(old, basis, problem.equations.adjoint)

    def image(x: Tensor) -> Tensor:
        return basis.components(old.frames(x))

    def coefficients(c: Tensor) -> Tensor:
        return subbands.analyse(image(subbands.synthesise(c)))

    def message(m: Message) -> Message:
        profile = None if m.profile is None else mix(shares, m.profile)
        variance = mix(shares, m.variance[..., None])[..., 0]
        return Message(coefficients(m.mean), variance, profile=profile)

    # The probe turns too, so that the twin's warm start still fits it.
    probe = coefficients(problem.linear_probe.expand_as(state.message.mean)).detach()
    probe = torch.where(probe == 0, problem.linear_probe, probe.sgn())
    rebased = replace(problem.in_basis(basis), linear_probe=probe)
    equations, corrections, guard = state.equations, state.corrections, state.safeguard
    if equations is problem.equations:
        equations = rebased.equations
    elif equations is not None:
        equations = in_basis(equations, basis)
    if corrections is not None:
        corrections = image(corrections.transpose(0, 1)).transpose(0, 1)
    guard = replace(guard, message=message(guard.message), image=image(guard.image))
    return rebased, replace(
        state,
        image=image(state.image),
        message=message(state.message),
        previous_mean=coefficients(state.previous_mean),
        equations=equations,
        safeguard=guard.reset(torch.ones_like(state.converged)),
        latest=image(state.latest),
        average=image(state.average),
        corrections=corrections,
        round=None,
    )


@torch.no_grad()
def _shares(old: Basis, new: Basis, components: Tensor) -> Tensor:
    """``[B,T,T]``: the share of each old component's energy that goes to each new one, where the series is bright."""
    energy = power(components[..., ::_STRIDE, ::_STRIDE]).sum(1).flatten(1) + 1e-20

    def matrices(basis: Basis) -> Tensor:
        if basis.phase is None:
            return basis.matrix[:, None]
        phase = basis.phase[..., ::_STRIDE, ::_STRIDE].flatten(2).mT
        return phase[..., None] * basis.matrix[:, None]

    weights = energy / energy.sum(1, keepdim=True)
    return (power(matrices(new).mH @ matrices(old)) * weights[..., None, None]).sum(1)
