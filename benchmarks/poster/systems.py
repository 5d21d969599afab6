"""The rows of the recovery table, tuned on validation images and remembered."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from benchmarks.poster.scans import SIZE, Scan, simulate
from benchmarks.poster.setup import Setup, score
from benchmarks.poster.two_views import TwoViewPnPPDS
from deepinv_dgec import DGEC
from deepinv_dgec.baselines import DVDAMP, PnPPDS
from deepinv_dgec.comparison.tuning import Cache, Settings, search
from deepinv_dgec.training import PosterDenoiser

LADDERS: dict[str, Sequence[float]] = {
    "level": (
        0.0025,
        0.0035,
        0.005,
        0.007,
        0.01,
        0.014,
        0.02,
        0.03,
        0.045,
        0.07,
        0.1,
        0.15,
        0.22,
    ),
    "stepsize": (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024),
    "strength": (0.5, 0.6, 0.8, 1, 1.25, 1.6, 2, 2.5, 3),
    "step": (0.1, 0.2, 0.35, 0.5, 0.7, 1),
}
#: The most iterations of the authors' own PnP-PDS on point masks.
MAX_ITER = 150
#: A change of PSNR, in dB, that counts as none.
TOLERANCE = 0.02


@dataclass(frozen=True)
class System:
    """An algorithm with a network, the settings from which its tuning starts, and those that stay."""

    algorithm: Callable[..., Any]
    denoiser: PosterDenoiser | None
    start: Settings = field(default_factory=dict)
    fixed: Settings = field(default_factory=dict)

    def build(self, setup: Setup, scan: Scan, settings: Settings) -> Any:
        """The reconstructor for one scan. D-VDAMP is given the true density."""
        given = {"density": scan.density} if self.algorithm is DVDAMP else {}
        return self.algorithm(
            setup.network(self.denoiser), **given, **self.fixed, **settings
        )

    def run(self, setup: Setup, scan: Scan, settings: Settings) -> Tensor:
        return self.build(setup, scan, settings)(scan.y, scan.physics)


_PDS = {"level": 0.07, "stepsize": 64}
_DVDAMP = {"step": 0.5, "strength": 1.25}
SYSTEMS = {
    "PnP-PDS, DnCNN": System(PnPPDS, PosterDenoiser("white"), {"stepsize": 32}),
    "D-VDAMP undamped, DnCNN": System(
        DVDAMP, PosterDenoiser("dvdamp"), fixed={"step": 1, "max_iter": 30}
    ),
    "D-VDAMP, DnCNN": System(DVDAMP, PosterDenoiser("dvdamp"), _DVDAMP),
    "D-GEC, DnCNN": System(DGEC, PosterDenoiser("corr+corr")),
    "PnP-PDS, default": System(PnPPDS, None, _PDS),
    "PnP-PDS two views, default": System(TwoViewPnPPDS, None, _PDS),
    "D-VDAMP, default": System(DVDAMP, None, _DVDAMP),
    "D-GEC, default": System(DGEC, None),
}


def _best_iteration(models: Sequence[Any], scans: Sequence[Scan]) -> tuple[float, int]:
    """The best mean PSNR and its iteration. The runs end once six iterations gain nothing."""
    runs = [m.iterates(s.y, s.physics) for m, s in zip(models, scans, strict=True)]
    truth, curve = torch.cat([scan.truth for scan in scans]), []
    for images in zip(*runs, strict=True):
        errors = (torch.cat(images) - truth)[:, 0].square().mean((1, 2))
        curve.append(float(-10 * errors.log10().mean()))
        if len(curve) > 6 and max(curve[-6:]) < max(curve[:-6]) + TOLERANCE:
            break
    return max(curve), curve.index(max(curve)) + 1


def tune(
    setup: Setup, system: System, scans: Sequence[Scan], start: Settings
) -> Settings:
    """Search the ladders for the best settings, and choose the stopping iteration."""

    @functools.cache
    def trial(**settings: float) -> tuple[float, int]:
        capped = settings | {"max_iter": MAX_ITER}
        models = [system.build(setup, scan, capped) for scan in scans]
        return _best_iteration(models, scans)

    start = {name: start[name] for name in system.start}
    best = search(lambda **settings: trial(**settings)[0], LADDERS, start, TOLERANCE)
    return best | {"max_iter": trial(**best)[1]}


def evaluate(setup: Setup, name: str, coils: int, acceleration: int) -> dict[str, Any]:
    """
    Return the tuned ``"settings"`` and the test ``"scores"`` of one cell of the table.

    A stored cell is kept if its first image still scores the same. If not, the system has changed, and is tuned
    again from its stored settings.
    """
    system = SYSTEMS[name]
    scans = simulate(setup.test_images(SIZE), coils, acceleration)
    cache, key = (
        Cache(setup.cache),
        f"{name}, {coils}, {acceleration}".replace(", ", "_"),
    )

    def scores(scans: Sequence[Scan], settings: Settings) -> list[float]:
        images = [system.run(setup, scan, settings) for scan in scans]
        return score(torch.cat(images), torch.cat([scan.truth for scan in scans]))

    settings = system.start
    if cell := cache.load(key):
        settings = cell["settings"]
        if abs(scores(scans[:1], settings)[0] - cell["first"]) < TOLERANCE / 4:
            return cell
    elif coils > 1 and "level" in settings:
        # More coils leave less for the denoiser to fill in.
        settings = {"level": 0.03, "stepsize": 4 * acceleration}
    if settings:
        validation = simulate(setup.validation_images(SIZE), coils, acceleration)
        settings = tune(setup, system, validation, settings)
    rows = torch.tensor([scores([scan], settings) for scan in scans])
    cell = {
        "settings": settings,
        "scores": rows.mean(0).tolist(),
        "first": float(rows[0, 0]),
    }
    cache.store(key, cell)
    print(f"{name}, {coils} coil(s), 1/{acceleration}: {cell}", file=sys.stderr)
    return cell
