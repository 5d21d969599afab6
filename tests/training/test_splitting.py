"""Training on undersampled scans."""

import numpy as np
import pytest
import torch

from deepinv_dgec.cli import main
from deepinv_dgec.tensors import to_complex
from deepinv_dgec.training.dataset import load_split
from deepinv_dgec.training.splitting import SplittingTask, splitting_error


@pytest.mark.parametrize(("coils", "sampling"), [(1, "points"), (4, "lines")])
def test_the_error_is_that_of_samples_which_the_model_never_saw(scan, coils, sampling):
    x, y, physics = scan(coils, sampling, 2, size=(48, 64))
    mask, seen = physics.mask.clone(), []

    def model(y, physics):
        seen.append((y, physics))
        return x / 2

    error = splitting_error(model, y, physics, seed=0)
    [(data, shown)] = seen
    held = (mask - shown.mask)[0, 0]
    assert type(shown) is type(physics) and torch.equal(physics.mask, mask)
    assert 0.15 < held.sum() / mask[0, 0].sum() < 0.3 and held.min() == 0
    assert torch.equal(data, y * shown.mask[0, 0]) and not held[24, 32]
    assert (held == held[0]).all() == (sampling == "lines")
    torch.testing.assert_close(error, ((physics.A(x / 2) - y) * held).square().mean())


@pytest.fixture
def undersampled(tmp_path, scan):
    (folder := tmp_path / "scans").mkdir()
    for seed in range(2):
        y = scan(1, "lines", 2, size=(72, 48), snr=20, seed=seed)[1]
        np.savez(folder / f"{seed}.npz", kspace=to_complex(y)[0].numpy())
    return folder


def test_undersampled_scans_mend_a_spoilt_network(undersampled, mending):
    assert mending(SplittingTask(*load_split(undersampled), torch.device("cpu"))) > 1


def test_the_command_chooses_to_hold_out_samples(undersampled, tmp_path, capsys):
    command = ["train", str(undersampled), str(tmp_path / "w.safetensors"), "--steps=1"]
    assert main([*command, "--denoiser=white"]) == 1
    assert "needs targets" in capsys.readouterr().err
    assert main(command) == 0
    assert (
        "fine-tuning default on 1 slices of undersampled raw scans, by holding out"
        in capsys.readouterr().out
    )
