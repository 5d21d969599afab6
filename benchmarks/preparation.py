"""The time that mask, noise and maps take, beside ``bart ecalib``."""

from __future__ import annotations

import timeit
from argparse import Namespace
from collections.abc import Callable
from functools import partial

from benchmarks import problems
from deepinv_dgec.comparison import rivals
from deepinv_dgec.comparison.table import Row
from deepinv_dgec.scan import prepare


def preparation(args: Namespace) -> list[Row]:
    """Seconds for each multi-coil problem, as the best of three runs."""
    tools: dict[str, Callable[..., object]] = {
        "prepare": prepare,
        "bart ecalib -m 1": rivals.ecalib,
    }
    return [
        {
            "scan": p.name,
            "shape": "x".join(map(str, p.kspace.shape)),
            "sampling": p.sampling,
        }
        | {
            name: f"{min(timeit.repeat(partial(tool, p.kspace), number=1, repeat=3)):.3f}"
            for name, tool in tools.items()
        }
        for p in problems.real(args.data)
        if len(p.kspace) > 1 and p.sampling.startswith("lines")
    ]
