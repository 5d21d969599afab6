import numpy as np
import pytest
import torch

from deepinv_dgec import DGEC, CorrCorr
from deepinv_dgec.models import SubbandUNet, save_weights
from deepinv_dgec.training import feed, splitting, task
from deepinv_dgec.training.loop import optimise
from deepinv_dgec.training.optimiser import Optimiser


@pytest.fixture(autouse=True)
def small_scans(monkeypatch):
    monkeypatch.setattr(task, "VALIDATION_SCANS", 1)
    monkeypatch.setattr(task, "VALIDATION_SIZE", 48)
    monkeypatch.setattr(feed, "MARGINS", {0: 0.5, 16: 0.5})
    monkeypatch.setattr(splitting, "VALIDATION_SCANS", 1)
    monkeypatch.setattr(splitting, "ITERATIONS", 2)


@pytest.fixture
def folder(tmp_path, head):
    (images := tmp_path / "images").mkdir()
    for i, size in enumerate([(120, 100), (60, 70), (128, 128)]):
        np.save(images / f"subject{i}.npy", 300 * head(size).norm(dim=1).numpy())
    return images


@pytest.fixture
def untrained(tmp_path):
    """A small network, which is quick to run."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = SubbandUNet((16, 16, 16, 16), (1, 1, 1, 1))
    save_weights(network, path := tmp_path / "untrained.safetensors")
    return path


@pytest.fixture
def mending(scan, psnr):
    """Spoils how far the packaged network shrinks fine detail, and gives the dB that a task wins back when only that is trained."""

    def gain(task):
        network, (x, y, physics) = CorrCorr().backbone, scan(size=(48, 48), snr=20)
        bias = network.requires_grad_(False).levels[0].tail.bias
        gates = (torch.arange(len(bias)) >= 10) & (torch.arange(len(bias)) < 16)
        bias += 0.5 * gates
        before = psnr(DGEC(CorrCorr(network))(y, physics), x)
        bias.requires_grad_().register_hook(lambda gradient: gradient * gates)
        best = optimise(task, Optimiser(network, 0.1, muon=False), 8)
        return psnr(DGEC(CorrCorr(best.network))(y, physics), x) - before

    return gain
