from unittest.mock import Mock

import numpy as np
import pytest
import torch

from deepinv_dgec import CorrCorr
from deepinv_dgec.cli import main
from deepinv_dgec.models import save_weights
from deepinv_dgec.training import loop, train
from deepinv_dgec.training.dataset import load_split
from deepinv_dgec.training.gaussian import gaussian_examples
from deepinv_dgec.training.optimiser import Optimiser
from deepinv_dgec.training.rollouts import Rollouts
from deepinv_dgec.training.task import DefaultTask


@pytest.fixture
def folder(tmp_path, head):
    (tmp_path / "images").mkdir()
    for i, size in enumerate([(120, 100), (60, 70), (128, 128)]):
        np.save(
            tmp_path / "images" / f"subject{i}.npy",
            300 * head(size).norm(dim=1).numpy(),
        )
    return tmp_path / "images"


def test_split_is_by_file(folder):
    training, validation = load_split(folder, ["subject1*"])
    assert [image.shape for image in training] == [(120, 100), (128, 128)]
    assert [image.shape for image in validation] == [(60, 70)]
    assert [len(part) for part in load_split(folder)] == [2, 1]


def test_draw_has_the_noises_level_and_is_independent_of_it(folder):
    examples = gaussian_examples(
        load_split(folder)[0], 12, 96, np.random.default_rng(0)
    )
    noise, draw = (
        (examples[:, :2] - examples[:, 4:]).flatten(1),
        examples[:, 2:4].flatten(1),
    )
    torch.testing.assert_close(noise.std(1), draw.std(1), rtol=0.15, atol=0)
    assert torch.cosine_similarity(noise, draw).abs().max() < 0.1


def test_training_learns(folder, tmp_path):
    gain = train(
        folder, tmp_path / "w.safetensors", steps=40, batch_size=2, learning_rate=1e-3
    )
    assert gain > 0.3
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "images",
        "w.safetensors",
    ]


def test_killed_run_resumes_to_the_same_weights(folder, tmp_path, monkeypatch):
    options = {"steps": 4, "batch_size": 1}
    train(folder, tmp_path / "whole.safetensors", **options)
    step, calls = Optimiser.step, []

    def dying(*args):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        step(*args)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Optimiser, "step", dying)
    with pytest.raises(KeyboardInterrupt):
        train(folder, tmp_path / "cut.safetensors", **options)
    with pytest.raises(ValueError, match="steps 4, not 9"):
        train(folder, tmp_path / "cut.safetensors", steps=9, batch_size=1)
    train(folder, tmp_path / "cut.safetensors", **options)

    assert len(calls) == 5
    whole, cut = (
        CorrCorr(pretrained=tmp_path / f"{name}.safetensors")
        for name in ("whole", "cut")
    )
    torch.testing.assert_close(cut.state_dict(), whole.state_dict())


def test_rollouts_pair_each_iterate_with_a_draw_of_its_error(folder):
    rollouts, rng = (
        Rollouts(load_split(folder)[0], CorrCorr().backbone),
        np.random.default_rng(0),
    )
    for _ in range(4):
        rollouts.simulate(rng)
    examples = rollouts.examples(24, 96, rng)
    error, draw = (
        (examples[:, :2] - examples[:, 4:]).flatten(1),
        examples[:, 2:4].flatten(1),
    )
    assert (draw.norm(dim=1) / error.norm(dim=1)).log().abs().median() < 0.3
    assert torch.cosine_similarity(error, draw).abs().median() < 0.1


def test_command_fine_tunes_to_a_better_fit(folder, tmp_path):
    # Weights that are a little off, which a few steps can mend.
    network, start, output = (
        CorrCorr().backbone,
        tmp_path / "off.safetensors",
        tmp_path / "tuned.safetensors",
    )
    with torch.no_grad():
        network.levels[0].tail.bias[:8] += 0.3
    save_weights(network, start)
    options = "--init", start, "--steps", 12, "--batch-size", 2, "--learning-rate", 1e-3
    assert main(list(map(str, ("train", folder, output, *options)))) == 0
    task = DefaultTask(*load_split(folder), network, pretrained=True)
    with torch.no_grad():
        before, after = (
            task.loss(CorrCorr(pretrained=path).backbone, task.validation_batch())[
                1
            ].mean()
            for path in (start, output)
        )
    assert after > before + 0.1


def test_refusals(folder, tmp_path):
    output = tmp_path / "w.safetensors"
    with pytest.raises(ValueError, match="matches the hold-out pattern"):
        train(folder, output, hold_out=["nobody*"])
    with pytest.raises(ValueError, match="none to train on"):
        train(folder, output, hold_out=["*"])
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match="two or more"):
        train(tmp_path / "empty", output)
    output.write_text("precious")
    with pytest.raises(ValueError, match="exists"):
        train(folder, output)
    assert output.read_text() == "precious"


@pytest.fixture
def interrupted(folder, tmp_path, monkeypatch):
    """Repeats a fine-tuning run that was stopped in its only step."""
    save_weights(CorrCorr().backbone, init := tmp_path / "init.safetensors")

    def run(**options):
        output = tmp_path / "w.safetensors"
        return train(folder, output, steps=1, batch_size=1, init=init, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(DefaultTask, "batch", Mock(side_effect=KeyboardInterrupt))
        run(hold_out=["subject0*"])
    return run


def test_a_run_is_resumed_only_on_what_it_began_with(interrupted, folder, tmp_path):
    checkpoint = (tmp_path / "w.checkpoint").read_bytes()
    with pytest.raises(ValueError, match="other training images"):
        interrupted(hold_out=["subject1*"])
    save_weights(CorrCorr(pretrained=None).backbone, tmp_path / "init.safetensors")
    with pytest.raises(ValueError, match="other initial weights"):
        interrupted(hold_out=["subject0*"])
    for name, part in (("subject0.npy", "validation"), ("subject2.npy", "training")):
        np.save(folder / name, np.load(folder / name)[:, ::-1])
        with pytest.raises(ValueError, match=f"other {part} images"):
            interrupted(hold_out=["subject0*"], force=True)
    assert (tmp_path / "w.checkpoint").read_bytes() == checkpoint


def test_a_checkpoint_of_format_1_resumes_if_what_it_records_agrees(
    interrupted, tmp_path
):
    state = torch.load(tmp_path / "w.checkpoint") | {"format": 1, "step": 1}
    del state["contents"]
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
        train(folder, output, steps=1, batch_size=1)
    assert output.read_text() == "precious"
    assert torch.load(tmp_path / "w.checkpoint")["step"] == 1


def test_skipped_files_are_named(folder):
    np.save(folder / "blank.npy", np.zeros((32, 32)))
    (folder / "photo.jpg").touch()
    (folder / "twin.npy").symlink_to("subject0.npy")
    said = []
    assert sum(map(len, load_split(folder, tell=said.append))) == 3
    assert [line.split("/")[-1] for line in said] == [
        "photo.jpg",
        "blank.npy",
        "twin.npy",
    ]


def test_command_trains_on_raw_arrays_once_they_are_described(
    tmp_path, make_kspace, capsys
):
    for coils in (2, 4):
        np.save(tmp_path / f"{coils}.npy", make_kspace(coils, 64, 48))
    output = tmp_path / "w.safetensors"
    command = ["train", str(tmp_path), str(output), "--steps=1", "--batch-size=1"]
    assert main(command) == 1
    assert "--domain kspace" in capsys.readouterr().err
    assert main([*command, "--domain", "kspace"]) == 0
    assert output.exists()
