"""The rivals get their best settings, and are as strong as they should be."""

import math

import pytest
import torch

from deepinv_dgec.comparison import methods, rivals, tuning
from deepinv_dgec.comparison.problem import against_full_scan
from deepinv_dgec.comparison.tuning import Tuner, search
from deepinv_dgec.scan import undersample


@pytest.fixture
def problem(make_kspace):
    def make(coils=4):
        full = torch.from_numpy(make_kspace(coils, 32, 32))
        return against_full_scan(
            "", "disc", "", undersample(full, 2, calibration=12), full
        )

    return make


def test_search_finds_the_top_of_a_tilted_hill():
    def height(a, b):
        return -((a - 7) ** 2) - (b - 2) ** 2 - 0.5 * (a - b - 5) ** 2

    ladders = {"a": range(10), "b": range(10)}
    assert search(height, ladders, {"a": 0, "b": 9}) == {"a": 7, "b": 2}


def test_a_cached_weight_is_run_once_unless_its_score_has_moved(problem, tmp_path):
    disc, tried = problem(), []

    def tuned(best):
        def run(weight):
            tried.append(weight)
            return disc.reference + 0.01 * (1 + math.log(weight / best) ** 2)

        tried.clear()
        return Tuner(tmp_path)(disc, "method", run).weight

    assert tuned(3e-5) == 3e-5 and len(tried) > 5
    assert tuned(3e-5) == 3e-5 and len(tried) == 1
    assert tuned(0.2) == 0.2
    next(tmp_path.iterdir()).write_bytes(b"damaged")
    assert tuned(0.2) == 0.2 and len(tried) > 5


@pytest.mark.parametrize(("needed", "expected"), [(50, 100), (250, 300), (900, 1000)])
def test_runs_are_lengthened_until_they_settle(problem, needed, expected):
    disc, tuner = problem(), Tuner(None)

    def run(weight, iterations=100):
        unfinished = max(needed / iterations, 1)
        return disc.reference + 1e-3 * unfinished * (9 + math.log(weight / 1e-3) ** 2)

    best = tuner.converged(disc, "method", run, tuner(disc, "method", run))
    assert (best.setting, best.weight) == (f"{expected} iterations", 1e-3)


@pytest.mark.skipif(not rivals.has_bart(), reason="BART is not installed")
@pytest.mark.parametrize("coils", [1, 4])
def test_our_compressed_sensing_is_a_match_for_bart(problem, coils, monkeypatch):
    monkeypatch.setattr(tuning, "ITERATIONS", (100,))
    disc, tuner = problem(coils), Tuner(None)
    plain, best = methods.bart(disc, tuner), methods.bart_best(disc, tuner)
    assert best.psnr >= plain.psnr > methods.zero_filling(disc, tuner).psnr
    assert methods.wavelet(disc, tuner).psnr > best.psnr - 1


def test_a_baseline_has_both_of_its_settings_tuned(problem, monkeypatch):
    disc = problem()

    def run(_, model):
        miss = math.log(model.level / 0.22) ** 2 + math.log(model.stepsize / 4) ** 2
        return disc.reference + 0.01 * (1 + miss)

    monkeypatch.setattr(methods, "_prepared", run)
    monkeypatch.setattr("deepinv_dgec.baselines.pds.CorrCorr", torch.nn.Identity)
    best = methods.METHODS["pnp-pds"](disc, Tuner(None))
    assert best.setting == "level 0.221, stepsize 4"
