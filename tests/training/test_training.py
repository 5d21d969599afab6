from unittest.mock import Mock

import numpy as np
import pytest
import torch

from deepinv_dgec import CorrCorr
from deepinv_dgec.cli import main
from deepinv_dgec.models import save_weights
from deepinv_dgec.training import PosterDenoiser, loop, raw, train
from deepinv_dgec.training.checkpoint import Checkpoint
from deepinv_dgec.training.dataset import load_split
from deepinv_dgec.training.optimiser import Muon, Optimiser
from deepinv_dgec.training.task import DefaultTask

SMALL = {"batch_size": 2, "patch_size": 48}


def test_fine_tuning_that_harms_leaves_the_starting_weights(folder, tmp_path, capsys):
    output = tmp_path / "w.safetensors"
    train(folder, output, init="default", steps=3, learning_rate=0.05, **SMALL)
    assert "no step improved" in capsys.readouterr().out
    torch.testing.assert_close(
        CorrCorr(pretrained=output).state_dict(),
        CorrCorr().state_dict(),
        rtol=0,
        atol=0,
    )


def test_killed_run_resumes_to_the_same_weights(folder, tmp_path, monkeypatch):
    """The pool of the default network is not kept, so this takes a network without one."""
    options = {"steps": 30, "batch_size": 1, "learning_rate": 0.02}
    options["denoiser"] = PosterDenoiser("white", depth=3, width=4)
    train(folder, tmp_path / "whole.safetensors", **options)
    step, calls = Optimiser.step, []

    def dying(*args):
        calls.append(1)
        if len(calls) == 20:
            raise KeyboardInterrupt
        step(*args)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Optimiser, "step", dying)
    with pytest.raises(KeyboardInterrupt):
        train(folder, tmp_path / "cut.safetensors", **options)
    with pytest.raises(ValueError, match="steps 30, not 9"):
        train(folder, tmp_path / "cut.safetensors", **options | {"steps": 9})
    train(folder, tmp_path / "cut.safetensors", **options)

    assert len(calls) == 31
    whole, cut = (
        CorrCorr(pretrained=tmp_path / f"{name}.safetensors").state_dict()
        for name in ("whole", "cut")
    )
    torch.testing.assert_close(cut, whole)
    assert all(weight.any() for weight in whole.values())


def test_the_best_weights_are_kept_across_a_resumption(tmp_path, monkeypatch):
    """The loss pushes one weight up for ever, and the score peaks on the way."""
    monkeypatch.setattr(loop, "LEAST_GAP", 1)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)

    def run(batches):
        network = torch.nn.Linear(1, 1, bias=False)
        torch.nn.init.zeros_(network.weight)
        task = Mock(batch=Mock(side_effect=batches), loss=lambda n, _: -n.weight.sum())
        return loop.optimise(
            task,
            Optimiser(network, 0.1, muon=False),
            20,
            score=lambda n: -abs(n.weight.item() - 0.5),
            checkpoint=Checkpoint(tmp_path / "checkpoint", {}, {}),
        )

    with pytest.raises(KeyboardInterrupt):
        run([None] * 15 + [KeyboardInterrupt])
    best = run([None] * 5)
    assert 0 < best.step < 15 and abs(best.network.weight.item() - 0.5) < 0.1


def test_simulated_scans_mend_a_spoilt_network(folder, mending):
    options = {"steps": 8, "count": 4, "patch": 48, "pretrained": True, "seed": [0]}
    task = DefaultTask(
        *load_split(folder), **options, workers=0, device=torch.device("cpu")
    )
    assert mending(task) > 1


def test_refusals(folder, tmp_path):
    output = tmp_path / "w.safetensors"
    with pytest.raises(ValueError, match="matches the hold-out pattern"):
        train(folder, output, hold_out=["nobody*"])
    with pytest.raises(ValueError, match="none to train on"):
        train(folder, output, hold_out=["*"])
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match="two or more"):
        train(tmp_path / "empty", output)
    with pytest.raises(ValueError, match="multiple of 16"):
        train(folder, output, patch_size=100)
    output.write_text("precious")
    with pytest.raises(ValueError, match="exists"):
        train(folder, output)
    assert output.read_text() == "precious"


@pytest.fixture
def interrupted(folder, tmp_path, untrained, monkeypatch):
    """Repeats a fine-tuning run that was stopped in its only step."""

    def run(**options):
        output = tmp_path / "w.safetensors"
        return train(folder, output, steps=1, init=untrained, **SMALL, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(DefaultTask, "batch", Mock(side_effect=KeyboardInterrupt))
        run(hold_out=["subject0*"])
    return run


def test_a_run_is_resumed_only_on_what_it_began_with(interrupted, folder, tmp_path):
    checkpoint = (tmp_path / "w.checkpoint").read_bytes()
    with pytest.raises(ValueError, match="other training images"):
        interrupted(hold_out=["subject1*"])
    save_weights(CorrCorr().backbone, tmp_path / "untrained.safetensors")
    with pytest.raises(ValueError, match="other initial weights"):
        interrupted(hold_out=["subject0*"])
    for name, part in (("subject0.npy", "validation"), ("subject2.npy", "training")):
        np.save(folder / name, np.load(folder / name)[:, ::-1])
        with pytest.raises(ValueError, match=f"other {part} images"):
            interrupted(hold_out=["subject0*"], force=True)
    assert (tmp_path / "w.checkpoint").read_bytes() == checkpoint


def test_a_checkpoint_of_format_1_resumes_if_what_it_records_agrees(
    interrupted, tmp_path, monkeypatch
):
    monkeypatch.setattr(DefaultTask, "score", Mock(side_effect=[1, 2]))
    state = torch.load(tmp_path / "w.checkpoint") | {"format": 1, "step": 1}
    del state["contents"], state["best"]
    state["settings"]["learning rate"] = 5e-4
    state["average"] = {name: 0.5 * value for name, value in state["average"].items()}
    torch.save(state, tmp_path / "w.checkpoint")
    with pytest.raises(ValueError, match="with slices"):
        interrupted(hold_out=["subject[01]*"])
    with pytest.warns(UserWarning, match="format 1"):
        interrupted(hold_out=["subject0*"])
    weights = CorrCorr(pretrained=tmp_path / "w.safetensors").backbone.state_dict()
    torch.testing.assert_close(weights, state["average"])


def test_a_file_that_appears_during_training_is_kept(folder, tmp_path, monkeypatch):
    output = tmp_path / "w.safetensors"
    monkeypatch.setattr(Optimiser, "step", lambda *_: output.write_text("precious"))
    with pytest.raises(ValueError, match="exists"):
        train(folder, output, steps=1, **SMALL)
    assert output.read_text() == "precious"
    assert torch.load(tmp_path / "w.checkpoint")["step"] == 1


def test_command_trains_on_raw_arrays(tmp_path, make_kspace, capsys):
    for coils in (2, 4):
        np.save(tmp_path / f"{coils}.npy", make_kspace(coils, 64, 48))
    output = tmp_path / "w.safetensors"
    options = "--steps=2", "--batch-size=2", "--patch-size=48", "--denoiser=large"
    assert main(["train", str(tmp_path), str(output), *options]) == 0
    assert "fully sampled raw scans, as targets" in capsys.readouterr().out
    assert CorrCorr(pretrained=output).backbone.config["widths"][0] == 96


def test_muon_follows_that_of_torch():
    generator = torch.Generator().manual_seed(0)
    start, *gradients = torch.randn(4, 8, 24, generator=generator)
    ours, theirs = start.clone(), start.clone()
    optimisers = (
        Muon([ours], lr=0.1),
        torch.optim.Muon([theirs], lr=0.1, adjust_lr_fn="match_rms_adamw"),
    )
    for gradient in gradients:
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (ours - theirs).norm() < 0.05 * (theirs - start).norm()
    torch.testing.assert_close(*(o.state_dict()["state"] for o in optimisers))


@pytest.mark.parametrize("coils", [1, 4])
def test_raw_scans_are_validated_on_measured_samples_alone(
    tmp_path, make_kspace, monkeypatch, coils
):
    """Their targets are the packaged network's own work, so spoiling them must not change its score."""
    np.savez(tmp_path / "a.npz", kspace=make_kspace(coils, 48, 48))
    np.savez(tmp_path / "b.npz", kspace=make_kspace(coils, 48, 48))
    options = {"steps": 1, "count": 1, "patch": 48, "pretrained": True, "seed": [0]}
    task = DefaultTask(
        *load_split(tmp_path), **options, workers=0, device=torch.device("cpu")
    )
    lines = (torch.arange(48) % 2 == 0) | ((torch.arange(48) - 24).abs() < 4)
    masks = lines.float().expand(1, 1, 48, 48)
    monkeypatch.setattr(raw, "draw_masks", lambda *_: masks)
    score = task.score(network := CorrCorr().backbone)
    for scans in task._validation_scans[0]:
        scans.x.zero_()
    assert task.score(network) == score > 0.5
