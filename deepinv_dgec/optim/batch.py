"""Driving the step over a batch, which each image leaves once it is finished."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from deepinv_dgec.optim.basis import RELEARN, learn_basis
from deepinv_dgec.optim.iteration import MAX_RESTARTS, State, initial_state, step
from deepinv_dgec.optim.rebase import rebase
from deepinv_dgec.optim.settings import PARAMS, Params
from deepinv_dgec.physics.problem import Problem
from deepinv_dgec.tensors import take


@dataclass(frozen=True)
class Part:
    """Some images of a batch: their places in it, their problem and their state."""

    rows: Tensor
    problem: Problem
    state: State


@dataclass(frozen=True)
class Batch:
    """The images that are still running, if any, and those that have finished."""

    running: Part | None
    finished: tuple[Part, ...] = ()

    @classmethod
    def start(cls, problem: Problem, init: Tensor | None = None) -> Batch:
        """The batch before its first iteration. Blank images are finished already."""
        if problem.basis is not None:
            basis = learn_basis(problem)
            init = (
                None if init is None else basis.components(problem.basis.frames(init))
            )
            problem = problem.in_basis(basis)
        state = initial_state(problem, init)
        rows = torch.arange(len(state.image), device=state.image.device)
        return cls(None)._sorted(Part(rows, problem, state), state.converged)

    def __iter__(self) -> Iterator[Part]:
        yield from self.finished
        if self.running is not None:
            yield self.running

    def advance(
        self,
        denoiser: nn.Module,
        params: Params = PARAMS,
        strength: float = 1.0,
        early_stop: bool = True,
    ) -> Batch:
        """Run one iteration on the unfinished images. It reads from the device once."""
        if (part := self.running) is None:
            return self
        if part.problem.basis is not None and part.state.iteration in RELEARN:
            basis = learn_basis(part.problem, part.state)
            part = Part(part.rows, *rebase(part.problem, part.state, basis))
        state = step(part.state, part.problem, denoiser, params, strength)
        done = state.restarts >= MAX_RESTARTS
        done = done | state.converged if early_stop else done
        return self._sorted(replace(part, state=state), done)

    def _sorted(self, part: Part, done: Tensor) -> Batch:
        """Move the images that are ``done`` from ``part`` to the finished ones."""
        if part.state.equations is None:
            reweighted = (part.state.noise.factors != 1).any()
            *flags, reweigh = torch.cat([done, reweighted[None]]).tolist()
            if not reweigh:
                # The problem's own equations may have a faster operator.
                state = replace(part.state, equations=part.problem.equations)
                part = replace(part, state=state)
        else:
            flags = done.tolist()
        if not any(flags):
            return replace(self, running=part)
        if all(flags):
            return Batch(None, (*self.finished, part))
        order = done.argsort(stable=True)
        running, finished = order.split([flags.count(False), flags.count(True)])
        return Batch(take(part, running), (*self.finished, take(part, finished)))


def assemble(parts: list[Part], values: list[Tensor]) -> Tensor:
    """Put one tensor for each part of a batch back in the batch's order."""
    if len(parts) == 1:
        return values[0]
    return torch.cat(values)[torch.cat([part.rows for part in parts]).argsort()]
