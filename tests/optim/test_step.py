"""The pure step, and the batch that drives it."""

import copy
from collections import Counter

import pytest
import torch
from deepinv.physics import MultiCoilMRI
from torch.utils._python_dispatch import TorchDispatchMode

from deepinv_dgec import DGEC, CorrCorr, WaveletMRI
from deepinv_dgec.optim import initial_state, step
from deepinv_dgec.optim.iteration import step_size
from deepinv_dgec.optim.settings import PARAMS


@torch.no_grad()
def test_the_same_state_gives_the_same_step(scan):
    _, y, physics = scan(4, size=(48, 48))
    # So low a level makes the noise model move.
    problem = WaveletMRI(physics).encode(y, physics.noise_model.sigma / 20)
    state, denoiser = initial_state(problem), CorrCorr()
    for _ in range(7):
        saved = copy.deepcopy((state, problem))
        first, second = (step(state, problem, denoiser) for _ in range(2))
        for other in second, step(*saved, denoiser):
            assert torch.equal(first.image, other.image)
            assert torch.equal(first.message.mean, other.message.mean)
        assert not torch.equal(first.image, state.image)
        state = first
    assert state.noise.factors.max() > 10 and (problem.noise.factors == 1).all()


def test_step_size_follows_its_equation():
    alpha, brakes = torch.tensor([[[0.1, 0.9]]] * 2), torch.tensor([0, 2])
    params = {**PARAMS, "stepsize": 0.7, "cap": 4, "fade_after": 10, "brake": 0.5}
    for iteration, expected in (0, [1, 0.4]), (9, [0.7, 0.4]), (19, [0.7 / 8, 0.05]):
        sizes = step_size(iteration, alpha, brakes, params)[:, 0]
        torch.testing.assert_close(
            sizes, torch.tensor([[1], [0.25]]) * torch.tensor(expected)
        )


def test_early_stopping_fires_and_loses_little(scan, psnr):
    x, y, physics = scan(4, snr=25)
    early, full = (DGEC(early_stop=s).solve(y, physics) for s in (True, False))
    assert early.iterations[0] < 12 and full.iterations == [20]
    assert psnr(early.image, x) > psnr(full.image, x) - 0.3


def test_finished_images_leave_the_batch(scan):
    scans = [scan(4, "points", a, (64, 64), snr) for a, snr in ((1, 15), (6, 45))]
    physics = MultiCoilMRI(torch.cat([s[2].mask for s in scans]), scans[0][2].coil_maps)
    sigma = torch.stack([s[2].noise_model.sigma for s in scans])
    model, sizes = DGEC(sigma=sigma), []
    model.denoiser.register_forward_hook(lambda _, x, out: sizes.append(len(x[0])))
    easy, hard = model.solve(torch.cat([s[1] for s in scans]), physics).iterations
    assert easy < hard and sizes == [2] * easy + [1] * (hard - easy)


def test_params_algo_takes_schedules(scan):
    _, y, physics = scan(size=(32, 32))
    model = DGEC(max_iter=3, params_algo={"stepsize": [1, 0.3, 0.2], "cap": 99})
    _, metrics = model(y, physics, compute_metrics=True)
    assert metrics["stepsize"] == [pytest.approx([1, 0.3, 0.2])]
    assert all(
        0 < a < 1 for a in metrics["alpha_linear"][0] + metrics["alpha_denoiser"][0]
    )
    assert len(metrics["gap"][0]) == 3
    for params in {"pace": 1}, {"stepsize": -1}:
        with pytest.raises(ValueError, match=next(iter(params))):
            DGEC(params_algo=params)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not function.is_view:
            self.counts[function.overloadpacket.__name__] += 1
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("sampling", ["points", "lines"])
def test_an_iteration_makes_few_calls_and_one_read(scan, sampling, monkeypatch):
    _, y, physics = scan(4, sampling, size=(320, 320))
    reads, tolist = [], torch.Tensor.tolist
    monkeypatch.setattr(torch.Tensor, "tolist", lambda x: reads.append(1) or tolist(x))

    def count(iterations):
        model = DGEC(max_iter=iterations, early_stop=False)
        reads.clear()
        with Calls() as calls:
            model(y, physics)
        return calls.counts + Counter(tolist=len(reads))

    count(3)  # Fills the caches.
    extra = count(10) - count(2)
    assert extra.total() <= 700 * 8
    assert extra["tolist"] == 8
    assert not extra.keys() & {"_local_scalar_dense", "nonzero", "equal"}


def test_a_noisy_scan_whose_size_needs_padding_does_not_diverge(scan, psnr):
    # One column lies alone in its block of the transform.
    x, y, physics = scan(8, "points", 2, (63, 81), snr=5)
    result = DGEC(early_stop=False).solve(y, physics, warn=False)
    assert not result.diverged
    assert psnr(result.image, x) > psnr(DGEC()(y, physics), x) - 0.1


def test_the_brake_stops_an_oscillation(scan):
    _, y, physics = scan(4, size=(64, 64))
    free, braked = (
        DGEC(
            params_algo={"stepsize": 1.5, "cap": 99, "brake": b}, early_stop=False
        ).solve(y, physics, warn=False)
        for b in (1, 0.7)
    )
    assert free.diverged and not braked.diverged
