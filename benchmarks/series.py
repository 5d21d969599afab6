"""Series: D-GEC on all frames together, beside tuned BART and beside separate frames."""

from __future__ import annotations

import math
import re
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from benchmarks import series_scans as scans
from benchmarks.series_scans import Series
from deepinv_dgec import reconstruct
from deepinv_dgec.comparison.table import Row
from deepinv_dgec.comparison.tuning import WEIGHTS, Result, Tuner
from deepinv_dgec.tensors import power

#: BART's default number of iterations, and that of the models which come within ``CLOSE`` dB of the best.
SHORT, LONG, CLOSE = 100, 300, 0.5
#: The cine that the simulated bolus and the small changes are put into.
CINE = "cine_scd04"
ECHOES = "megre_kidney_siemens", "multiecho_liver_1ch"


def _joint(series: Series) -> Tensor:
    return reconstruct(series.kspace, axes="tcxy", coil_maps=series.maps).image


def _separate(series: Series) -> Tensor:
    return reconstruct(series.kspace, coil_maps=series.maps).image


def _bart(series: Series, tuner: Tuner) -> tuple[str, Result, Result]:
    """BART's best model, and its best short and long run."""

    def tuned(model: str, iterations: int) -> Result:
        run = partial(scans.pics, series, model, iterations)
        return tuner(series, f"{model} {iterations}", run)

    short = {model: tuned(model, SHORT) for model in scans.MODELS}
    best, long = max(result.psnr for result in short.values()), {}
    for model, result in short.items():
        if result.psnr > best - CLOSE:
            # Longer runs do best with smaller weights.
            tuner.latest[f"{model} {LONG}"] = max(WEIGHTS.index(result.weight) - 3, 0)
            long[model] = tuned(model, LONG)
    model = max(long, key=lambda name: long[name].psnr)
    return model, short[model], long[model]


def _frames(args: Namespace, name: str) -> Tensor:
    return scans.frames_of(args.data / f"{name}.npz")


def _stored(args: Namespace, name: str) -> Series:
    frames = _frames(args, name)
    return scans.simulate(name, frames, scans.acceleration_for(len(frames)))


def _bolus(args: Namespace) -> tuple[Series, Tensor]:
    frames, blood = scans.bolus(_frames(args, CINE)[0])
    return scans.simulate(f"bolus from {CINE}", frames, 8), blood


def _chosen(args: Namespace, every: list[Series]) -> Iterator[Series]:
    return (each for each in every if re.search(args.only, each.name))


def series(args: Namespace) -> list[Row]:
    """PSNR and seconds with the true maps, what D-GEC's own maps cost, and the miss of each frame's error map."""
    tuner, rows = Tuner(args.cache), []
    for each in _chosen(args, [*scans.stored_series(args.data), _bolus(args)[0]]):
        model, short, long = _bart(each, tuner)
        start = time.perf_counter()
        ours = reconstruct(each.kspace, axes="tcxy", coil_maps=each.maps)
        seconds, psnr = time.perf_counter() - start, each.score(ours.image)["psnr"]
        own_maps = each.score(reconstruct(each.kspace, axes="tcxy").image)["psnr"]
        pair = ours.error.square(), power(ours.image - each.truth)
        predicted, true = (x[:, each.inside].mean(1) for x in pair)
        miss = 10 * (predicted / true).log10()
        rows.append(
            {
                "series": each.name,
                "separate": f"{each.score(_separate(each))['psnr']:.1f}",
                "BART's model": model,
                f"BART, {SHORT}": f"{short.psnr:.1f} / {short.seconds:.1f}",
                f"BART, {LONG}": f"{long.psnr:.1f} / {long.seconds:.1f}",
                "D-GEC": f"{psnr:.1f} / {seconds:.1f}",
                "gain": f"{psnr - max(short.psnr, long.psnr):+.2f}",
                "own maps": f"{own_maps - psnr:+.1f}",
                "error maps": f"{miss.min():+.1f} to {miss.max():+.1f}",
            }
        )
        print(*rows[-1].values(), sep=" | ", file=sys.stderr)
    return rows


def series_apart(args: Namespace) -> list[Row]:
    """The gain over separate frames where there is least to share: with one mask, and with unrelated frames."""
    names = CINE, "cine_bivme_sax", "ir_kidney", ECHOES[0]
    related = {name: _frames(args, name)[:6] for name in names}
    squares = [x[0] for x in related.values() if x.shape[1:] == (scans.SIDE,) * 2]
    unrelated = torch.stack([*squares, *(x.T for x in squares)])
    every = [scans.simulate(f"{n}, one mask", x, 5, True) for n, x in related.items()]
    every += [
        scans.simulate("unrelated frames", unrelated, 5),
        scans.simulate("unrelated frames, one mask", unrelated, 5, True),
    ]
    rows = []
    for each in _chosen(args, every):
        joint, apart = (each.score(run(each))["psnr"] for run in (_joint, _separate))
        rows.append(
            {
                "series": each.name,
                "separate": f"{apart:.2f}",
                "joint": f"{joint:.2f}",
                "gain": f"{joint - apart:+.2f}",
            }
        )
    return rows


def series_fidelity(args: Namespace) -> list[Row]:
    """What is kept of the things that series are measured for. BART has the model and weight of its best PSNR."""
    tuner, rows = Tuner(args.cache), []

    def add(quantity: str, values: list[str]) -> None:
        rows.append({"quantity": quantity, "BART": values[0], "D-GEC": values[1]})

    plain = _stored(args, CINE)
    spots = _spots(plain)
    changed = scans.simulate(CINE, plain.truth * (1 + 0.2 * spots), 8)
    model, _, best = _bart(plain, tuner)
    pairs = [
        (best.image, scans.pics(changed, model, LONG, best.weight)),
        (_joint(plain), _joint(changed)),
    ]
    true = (0.2 * plain.truth.abs())[spots].sum()
    kept = [(after.abs() - before.abs())[spots].sum() / true for before, after in pairs]
    add("a 20% change in one frame, share kept", [f"{x:.0%}" for x in kept])

    each, blood = _bolus(args)
    images = _bart(each, tuner)[2].image, _joint(each), each.truth
    *curves, true = (x.abs()[:, blood].mean(1) for x in images)
    add(
        "bolus, error of the peak", [f"{c.max() / true.max() - 1:+.1%}" for c in curves]
    )

    for name in ECHOES:
        each = _stored(args, name)
        images = _bart(each, tuner)[2].image, _joint(each)
        bright = each.truth[0].abs() > 0.2 * each.truth[0].abs().quantile(0.99)
        rate = _decay(each.truth)
        misses = [(_decay(x) / rate - 1)[bright & (rate > 0)].abs() for x in images]
        add(f"{name}, median error of 1/T2*", [f"{x.median():.1%}" for x in misses])
        misses = [_phase_error(x, each.truth) for x in images]
        add(f"{name}, rms error of the phase step", [f"{x:.3f} rad" for x in misses])
    return rows


def _spots(series: Series) -> Tensor:
    """For each frame, a disc five pixels wide somewhere in the tissue."""
    length, height, width = series.truth.shape
    mean = series.truth.abs().mean(0)
    places = (mean > mean[series.inside].median()).nonzero()
    order = torch.randperm(len(places), generator=torch.Generator().manual_seed(0))
    rows, columns = places[order[:length]].T[..., None, None]
    rows, columns = rows - torch.arange(height)[:, None], columns - torch.arange(width)
    return rows**2 + columns**2 <= 6


def _decay(echoes: Tensor) -> Tensor:
    """The rate of decay per echo, from a weighted fit to the logarithm."""
    weights = power(echoes) / power(echoes).sum(0)
    time = torch.arange(len(echoes))[:, None, None]
    time = time - (weights * time).sum(0)
    logs = echoes.abs().clamp_min(1e-9).log()
    return -(weights * time * logs).sum(0) / (weights * time**2).sum(0)


def _phase_error(echoes: Tensor, truth: Tensor) -> float:
    """The error of the phase between successive echoes, weighted by their true magnitudes."""
    found, true = (x[1:] * x[:-1].conj() for x in (echoes, truth))
    squares = (found * true.conj()).angle().square()
    return math.sqrt((true.abs() * squares).sum() / true.abs().sum())
