"""Solving a batch of volumes, some slices at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from deepinv_dgec.physics.problem import check_batch
from deepinv_dgec.physics.volume import Slices

if TYPE_CHECKING:
    from deepinv_dgec.optim.dgec import DGECResult

# The pixels that are solved at once, which bounds the memory: on a CPU, and on other devices.
_PIXELS = 2**16, 2**21


def solve_volumes(
    solve: Callable[..., DGECResult],
    y: Tensor,
    physics: LinearPhysics,
    init: Any,
    sigma: float | Tensor | None,
) -> DGECResult:
    """
    Apply a solver of 2-D batches, which has the noise level ``sigma``, to a physics with ``three_d=True``.

    A volume has the most iterations and the first note of its slices.
    """
    check_batch(y)
    slices = Slices(y, physics, sigma)
    if init is not None and getattr(init, "shape", None) != slices.shape:
        raise ValueError(f"init must be a tensor of shape {list(slices.shape)}.")
    pixels = math.prod(slices.shape) // (2 * slices.count)
    step = max(_PIXELS[y.device.type != "cpu"] // pixels, 1)
    if sigma is not None and torch.as_tensor(sigma).numel() > 1:
        step = 1  # The solver has one level for each volume.
    results = [
        solve(*slices.problem(part), None if init is None else slices.cut(init, part))
        for part in (slice(n, n + step) for n in range(0, slices.count, step))
    ]
    iterations = [n for result in results for n in result.iterations]
    notes = [note for result in results for note in result.notes]
    volumes = range(len(y))
    return replace(
        results[0],
        image=slices.join([result.image for result in results]),
        error=slices.join([result.error for result in results]),
        iterations=[max(iterations[n :: len(y)]) for n in volumes],
        notes=[next(filter(None, notes[n :: len(y)]), None) for n in volumes],
        diverged=sorted({n % len(y) for result in results for n in result.diverged}),
    )
