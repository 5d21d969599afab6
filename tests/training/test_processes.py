"""Training in two processes under torchrun."""

import subprocess
import sys

import torch

from deepinv_dgec import CorrCorr

SCRIPT = """
import os, sys, torch
from deepinv_dgec.cli import main
from deepinv_dgec.training import optimiser, task

task.VALIDATION_SCANS, task.VALIDATION_SIZE = 1, 48
step = optimiser.Optimiser.step

def recorded(self, loss):
    step(self, loss)
    weights = torch.cat([weight.detach().flatten() for weight in self.weights])
    torch.save((loss.item(), weights), f"{sys.argv[1]}/{os.environ['RANK']}.pt")

optimiser.Optimiser.step = recorded
sys.exit(main(sys.argv[2:]))
"""


def test_two_processes_train_one_network_on_different_examples(folder, tmp_path):
    (script := tmp_path / "run.py").write_text(SCRIPT)
    output = tmp_path / "w.safetensors"
    launch = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    options = "--steps 2 --batch-size 2 --patch-size 48 --device cpu --workers 1"
    arguments = script, tmp_path, "train", folder, output, *options.split()
    run = subprocess.run(
        [sys.executable, *launch.split(), *arguments], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("Wrote") == run.stdout.count("step 0 of 2") == 1
    (first_loss, first), (second_loss, second) = (
        torch.load(tmp_path / f"{rank}.pt") for rank in range(2)
    )
    assert first_loss != second_loss and torch.equal(first, second)
    CorrCorr(pretrained=output)
    assert not output.with_suffix(".checkpoint").exists()
