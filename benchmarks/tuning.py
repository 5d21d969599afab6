"""Choose a rival's regularisation weight against the truth, and remember the choice."""

from __future__ import annotations

import functools
import hashlib
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor

from benchmarks.problems import Problem

#: Steps of 1, 2, 3, 5, well past the usual 1e-4 to 1e-2 so that no best is cut off.
WEIGHTS = [
    float(f"{step}e{exponent}") for exponent in range(-7, 1) for step in (1, 2, 3, 5)
]


@dataclass(frozen=True)
class Result:
    """One run of one method."""

    image: Tensor
    psnr: float
    ssim: float
    seconds: float
    setting: str = ""
    weight: float | None = None


def measure(problem: Problem, run: Callable[[], Tensor]) -> Result:
    start = time.perf_counter()
    image = run()
    seconds = time.perf_counter() - start
    scores = problem.score(image.squeeze(0))
    return Result(image, scores["psnr"], scores["ssim"], seconds)


def climb(value: Callable[[int], float], start: int, size: int) -> int:
    """Walk from ``start`` to the top of a single-peaked function on ``range(size)``."""
    best = start
    for step in 1, -1:
        while 0 <= best + step < size and value(best + step) > value(best):
            best += step
    return best


class Tuner:
    """Finds the best weight per problem and method. With a cache, a rerun repeats only that."""

    def __init__(self, cache: Path | None) -> None:
        self.cache = cache
        self.latest: dict[str, int] = {}

    def __call__(
        self, problem: Problem, method: str, run: Callable[[float], Tensor]
    ) -> Result:
        @functools.cache
        def result(index: int) -> Result:
            return measure(problem, lambda: run(WEIGHTS[index]))

        entry = self._entry(problem, method)
        known = json.loads(entry.read_text()) if entry and entry.exists() else None
        # A new problem starts from the best weight of the one before.
        best = self.latest.get(method, WEIGHTS.index(2e-3))
        if known:
            best = WEIGHTS.index(known["weight"])
        # A score that has moved means that the method has changed, so search again.
        if not known or abs(result(best).psnr - known["psnr"]) > 0.02:
            best = climb(lambda index: result(index).psnr, best, len(WEIGHTS))
            if entry:
                entry.parent.mkdir(parents=True, exist_ok=True)
                entry.write_text(
                    json.dumps({"weight": WEIGHTS[best], "psnr": result(best).psnr})
                )
        self.latest[method] = max(
            best, WEIGHTS.index(1e-5)
        )  # below, scores are too flat
        return replace(result(best), weight=WEIGHTS[best])

    def _entry(self, problem: Problem, method: str) -> Path | None:
        if self.cache is None:
            return None
        # Rounded, so that the last bits of another thread count find the same entry.
        samples = problem.kspace[problem.kspace != 0].abs().double()
        summary = f"{method} {problem.name} {problem.kspace.shape} {len(samples)} {samples.mean():.4g}"
        return self.cache / f"{hashlib.sha256(summary.encode()).hexdigest()[:24]}.json"
