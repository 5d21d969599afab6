"""The poster's DnCNNs, and their training."""

from __future__ import annotations

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import pywt
import torch

from deepinv_dgec import CorrCorr
from deepinv_dgec.cli import main
from deepinv_dgec.models import DnCNN
from deepinv_dgec.training import PosterDenoiser, train
from deepinv_dgec.training.poster_task import PosterTask


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    (tmp_path / "images").mkdir()
    for i in range(2):
        np.save(tmp_path / "images" / f"{i}.npy", np.tri(56, k=i) + 0.5)
    return tmp_path / "images"


@pytest.mark.parametrize("noise_input", ["none", "draw", "deviations"])
def test_dncnn_is_scale_equivariant_and_sees_what_it_should(noise_input: str) -> None:
    generator = torch.Generator().manual_seed(0)
    network = DnCNN(noise_input, depth=3, width=8).requires_grad_(False)
    for weight in network.parameters():
        weight.normal_(0, 0.3, generator=generator)
    x, draw = torch.randn(2, 1, 2, 16, 16, generator=generator)
    denoiser = CorrCorr(network)
    clean = denoiser(x, noise=draw)
    assert not clean[:, 1].any()
    scaled = denoiser(1e-20 * x, noise=1e-20 * draw) * 1e20
    torch.testing.assert_close(scaled, clean, atol=1e-4, rtol=1e-4)
    blind_to = [
        torch.allclose(denoiser(x, noise=other), clean, atol=1e-4)
        for other in (-draw, 2 * draw)
    ]
    assert blind_to == [noise_input != "draw", noise_input == "none"]


def test_the_genie_gets_its_own_noise_and_everyone_the_same_patches() -> None:
    images = Mock(image=lambda _: torch.arange(64.0 * 64).view(64, 64))
    genie, white = (
        PosterTask(images, images, denoiser, 8, torch.device("cpu")).batch(
            0, np.random.default_rng(0), None
        )
        for denoiser in (
            PosterDenoiser("genie", deviations=[40, 20, 10, 5]),
            PosterDenoiser("white"),
        )
    )
    assert torch.equal(genie[:, 2], white[:, 2])
    approximation, details = pywt.dwt2(255 * (genie[:, 0] - genie[:, 2]), "haar")
    deviations = [band.std() for band in (approximation, *details)]
    np.testing.assert_allclose(deviations, [40, 20, 10, 5], rtol=0.05)


def test_training_gains(folder: Path) -> None:
    denoiser = PosterDenoiser("corr+corr", levels=1, depth=3, width=8)
    output = folder.with_name("w.safetensors")
    options = {"steps": 60, "batch_size": 2, "learning_rate": 0.05, "progress": False}
    assert train(folder, output, denoiser=denoiser, **options) > 2


@pytest.mark.parametrize("kind", ["white", "dvdamp", "genie" + " --deviation 9" * 4])
def test_each_kind_is_a_choice_of_dgec_train(folder: Path, kind: str) -> None:
    output = folder.with_name("w.safetensors")
    options = f"--steps 2 --depth 3 --width 4 --denoiser {kind}".split()
    assert main(["train", str(folder), str(output), *options]) == 0
    denoiser = CorrCorr(pretrained=output)
    assert denoiser.backbone.config["depth"] == 3
    assert denoiser(torch.ones(1, 2, 9, 11), 0.1).isfinite().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--depth 5", "Choose one with --denoiser"),
        ("--denoiser genie", "deviations for the genie"),
        ("--denoiser genie --deviation 1 --deviation 2", "one positive deviation"),
        ("--denoiser dvdamp --levels 5", "1 to 4 levels"),
        ("--denoiser white --depth 1", "at least 3"),
        ("--denoiser white --init default", "not a DnCNN's"),
    ],
)
def test_bad_options_are_named(
    folder: Path, options: str, message: str, capsys: pytest.CaptureFixture[str]
) -> None:
    output = folder.with_name("w.safetensors")
    assert main(["train", str(folder), str(output), *options.split()]) == 1
    assert message in capsys.readouterr().err
