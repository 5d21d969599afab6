"""Choose a rival's settings against the truth, and remember the choice."""

from __future__ import annotations

import functools
import hashlib
import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from deepinv_dgec.comparison.problem import Problem
from deepinv_dgec.io.atomic import write_files

#: Steps of 1, 2, 3, 5, well past the usual 1e-4 to 1e-2 so that no best is cut off.
WEIGHTS = [
    float(f"{step}e{exponent}") for exponent in range(-7, 1) for step in (1, 2, 3, 5)
]
#: The lengths of a rival's run, and the gain in dB below which a longer one is not worth its time.
ITERATIONS, SETTLED = (100, 300, 1000), 0.1

Settings = dict[str, float]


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


def search(
    value: Callable[..., float],
    ladders: Mapping[str, Sequence[float]],
    start: Settings,
    tolerance: float = 0,
) -> Settings:
    """
    Climb each setting's ladder in turn until none gains. ``value`` takes the settings by name, and should be cached.

    A rung must gain ``tolerance``, so that the climb does not cross plateaus at great cost.
    """
    best = dict(start)

    def worth(name: str, index: int) -> float:
        rungs = abs(index - ladders[name].index(best[name]))
        return value(**best | {name: ladders[name][index]}) - tolerance * rungs

    while True:
        before = value(**best)
        for name, setting in best.items():
            ladder, climbed = ladders[name], functools.partial(worth, name)
            best[name] = ladder[climb(climbed, ladder.index(setting), len(ladder))]
        if not value(**best) > before + 5 * tolerance:
            return best


@dataclass(frozen=True)
class Cache:
    """Tuned settings, as one JSON file each. Without a folder, nothing is kept."""

    folder: Path | None

    def load(self, key: str) -> dict[str, Any] | None:
        """An entry, unless it is missing or damaged."""
        if self.folder:
            with suppress(FileNotFoundError, ValueError):
                return json.loads((self.folder / f"{key}.json").read_bytes())
        return None

    def store(self, key: str, entry: dict[str, Any]) -> None:
        if self.folder:
            write_files({self.folder / f"{key}.json": json.dumps(entry).encode()})


class Tuner:
    """Finds the best weight per problem and method. With a cache, a rerun repeats only that."""

    def __init__(self, cache: Path | None) -> None:
        self.cache = Cache(cache)
        #: Per method, the index of the weight that its next search starts from.
        self.latest: dict[str, int] = {}

    def __call__(
        self, problem: Problem, method: str, run: Callable[[float], Tensor]
    ) -> Result:
        return self._best(problem, method, _results(problem, run))

    def _best(
        self, problem: Problem, method: str, result: Callable[[float], Result]
    ) -> Result:
        key = _key(problem, method)
        known = self.cache.load(key)
        # A new problem starts from the best weight of the one before.
        best = WEIGHTS[self.latest.get(method, WEIGHTS.index(2e-3))]
        if known:
            best = known["weight"]
        # A score that has moved means that the method has changed, so search again.
        if not known or abs(result(best).psnr - known["psnr"]) > 0.02:
            best = search(
                lambda weight: result(weight).psnr,
                {"weight": WEIGHTS},
                {"weight": best},
            )["weight"]
            self.cache.store(key, {"weight": best, "psnr": result(best).psnr})
        # Below this weight, scores are too flat to climb from.
        self.latest[method] = WEIGHTS.index(max(best, 1e-5))
        return replace(result(best), weight=best)

    def converged(
        self,
        problem: Problem,
        method: str,
        run: Callable[..., Tensor],
        short: Result,
    ) -> Result:
        """
        Lengthen a run that was tuned at the first of ``ITERATIONS``, and tune it again, for as long as that gains.

        ``run`` takes ``weight`` and ``iterations``.
        """
        best, length = short, ITERATIONS[0]
        for iterations in ITERATIONS[1:]:
            # Longer runs do best with smaller weights.
            start = max(WEIGHTS.index(best.weight or 0) - 1, 0)
            result = _results(problem, functools.partial(run, iterations=iterations))
            if not result(WEIGHTS[start]).psnr > best.psnr + SETTLED:
                break
            self.latest[name := f"{method} {iterations}"] = start
            best, length = self._best(problem, name, result), iterations
        setting = ", ".join(filter(None, [short.setting, f"{length} iterations"]))
        return replace(best, setting=setting)


def _results(
    problem: Problem, run: Callable[[float], Tensor]
) -> Callable[[float], Result]:
    """The result for each weight, which is run only once."""
    return functools.cache(lambda weight: measure(problem, lambda: run(weight)))


def _key(problem: Problem, method: str) -> str:
    # Rounded, so that the last bits of another thread count find the same entry.
    samples = problem.kspace[problem.kspace != 0].abs().double()
    summary = f"{method} {problem.name} {problem.kspace.shape} {len(samples)} {samples.mean():.4g}"
    return hashlib.sha256(summary.encode()).hexdigest()[:24]
