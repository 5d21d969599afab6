"""Finding a trajectory and an image size that are stored beside the k-space."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from deepinv_dgec.io.noncartesian.points import is_grid, readings
from deepinv_dgec.io.noncartesian.units import Tracing
from deepinv_dgec.io.stored import StoredArray, choose, usually_named
from deepinv_dgec.wording import option

#: What a trajectory is usually called.
TRAJECTORIES = ("trajectory", "traj", "ktraj", "ktrajadc", "coord", "coords")
#: Smaller arrays of those names are something else, such as the position of a slice.
_FEWEST = 128


def find_tracing(
    arrays: Mapping[str, StoredArray], tracing: Tracing, own: str | None
) -> tuple[Tracing, dict[str, StoredArray]]:
    r"""
    Complete what the user says about a scan with what its file holds.

    :param arrays: those of the file.
    :param Tracing tracing: what the user says.
    :param str own: the name of the trajectory in ``tracing``, if it came from this file.
    :return: the completed ``tracing``, and the arrays that are no trajectory.
    """
    named = {
        name: arrays[name]
        for name in usually_named(arrays, TRAJECTORIES)
        if math.prod(arrays[name].shape) >= _FEWEST and len(arrays) > 1
    }
    if tracing.trajectory is None and named:
        remedy = f"name the trajectory with {option('trajectory', 'FILE:ARRAY')}"
        stored = named[choose(named, TRAJECTORIES, remedy)].load()
        if not any(is_grid(points) for points, _ in readings(stored)):
            tracing = replace(tracing, trajectory=stored)
    sizes = [arrays[name] for name in usually_named(arrays, ["shape"])]
    wanted = tracing.trajectory is not None and tracing.shape is None
    if wanted and [math.prod(a.shape) for a in sizes] == [2]:
        shape = [int(n) if n % 1 == 0 else n for n in sizes[0].load().real.flat]
        tracing = replace(tracing, shape=shape)
    return tracing, {n: a for n, a in arrays.items() if n != own and n not in named}
