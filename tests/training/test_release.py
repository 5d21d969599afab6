"""Files that release 0.2.0 wrote."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_post_hook

from deepinv_dgec import CorrCorr
from deepinv_dgec.training import PosterDenoiser, train

FILES = Path(__file__).with_name("written_by_0_2_0")


def test_weights_give_the_output_that_they_gave_then():
    network = CorrCorr(pretrained=FILES / "weights.safetensors").backbone
    example = load_file(FILES / "example.safetensors")
    torch.testing.assert_close(
        network(example["input"]), example["output"], atol=1e-4, rtol=0
    )


def test_an_interrupted_run_takes_only_its_remaining_steps(folder, tmp_path, capsys):
    """The run was stopped after two steps of four, on three images."""
    shutil.copy(FILES / "run.checkpoint", tmp_path)
    output, steps = tmp_path / "run.safetensors", []
    with (
        register_optimizer_step_post_hook(lambda part, *_: steps.append(type(part))),
        pytest.warns(UserWarning, match="format 1"),
    ):
        train(folder, output, denoiser=PosterDenoiser("white", depth=3, width=4))
    assert steps.count(torch.optim.AdamW) == 2
    assert "step 4 of 4" in capsys.readouterr().out
    CorrCorr(pretrained=output)
