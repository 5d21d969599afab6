"""What a folder gives, and the examples that are made of it."""

import h5py
import numpy as np
import pytest
import scipy.io
import torch

from deepinv_dgec import CorrCorr
from deepinv_dgec.io.fourier import to_image
from deepinv_dgec.tensors import fft2c, to_complex
from deepinv_dgec.training import dataset, scans
from deepinv_dgec.training.dataset import load_split
from deepinv_dgec.training.gaussian import gaussian_examples
from deepinv_dgec.training.masks import draw_masks
from deepinv_dgec.training.raw import FullFrame, RawDraft
from deepinv_dgec.training.rollouts import Pool, roll_out
from deepinv_dgec.training.scans import Draft
from deepinv_dgec.training.targets import draw_target

CPU = torch.device("cpu")


@pytest.fixture
def dice():
    return np.random.default_rng(0)


def shapes(stream, dice):
    return {tuple(stream.image(dice).shape) for _ in range(20)}


def misfit_over_sigma(batch):
    """For each scan, the rms of what its physics leaves of its samples, over the stated noise level."""
    misfit, sampled = batch.y - batch.physics.A(batch.x), batch.y != 0
    rms = (misfit.square().flatten(1).sum(1) / sampled.flatten(1).sum(1)).sqrt()
    return rms / batch.physics.noise_model.sigma.flatten()


def test_split_is_by_file(folder, dice):
    training, validation = load_split(folder, ["subject1*"])
    assert shapes(training, dice) == {(120, 100), (128, 128)}
    assert shapes(validation, dice) == {(60, 70)}
    assert [len(part) for part in load_split(folder)] == [2, 1]


def test_skipped_files_are_named(folder, make_kspace):
    np.save(folder / "blank.npy", np.zeros((32, 32)))
    (folder / "photo.jpg").touch()
    (folder / "twin.npy").symlink_to("subject0.npy")
    lines = (np.arange(48) % 2 == 0) | (abs(np.arange(48) - 24) < 8)
    np.savez(folder / "quick.npz", kspace=make_kspace(4, 48, 48) * lines)
    said = []
    assert sum(map(len, load_split(folder, tell=said.append))) == 3
    names = [line.split("/")[-1] for line in said]
    assert names == ["photo.jpg", "blank.npy", "twin.npy", "quick.npz"]
    assert "undersampled" in said[-1]


def test_data_larger_than_memory_is_all_drawn(tmp_path, dice, monkeypatch):
    for i in range(12):
        np.save(tmp_path / f"{i}.npy", np.tri(32, 32 + i, dtype=np.float32))
    monkeypatch.setattr(dataset, "MEMORY", 10000)
    stream, seen = load_split(tmp_path, ["0.npy"])[0], set()
    for _ in range(1000):
        seen.add(stream.image(dice).shape[1])
        assert len(stream._held) <= 3
    assert seen == set(range(33, 44))
    assert sum(bool(file.images) for file in stream.files) <= 2


def write_fastmri(path, kspace):
    with h5py.File(path, "w") as file:
        file["kspace"] = kspace[None]
        file["reconstruction_rss"] = np.linalg.norm(to_image(kspace), axis=0)[None]


def write_bart(path, kspace):
    path.with_suffix(".hdr").write_text("# Dimensions\n64 48 1 1\n")
    kspace[0].T.tofile(path)


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        (".h5", write_fastmri),
        (".cfl", write_bart),
        (".npz", lambda path, kspace: np.savez(path, kspace=kspace)),
        (".mat", lambda path, kspace: scipy.io.savemat(path, {"kspace": kspace[0]})),
    ],
)
def test_a_full_scan_gives_its_real_phase_without_its_noise(
    tmp_path, head, dice, suffix, write
):
    truth = to_complex(head((64, 48)))[0]
    noise = 0.03 * (dice.normal(size=(1, 64, 48, 2)) @ [1, 1j])
    for name in "ab":
        kspace = 1e-4 * (fft2c(truth).numpy() + noise)
        write(tmp_path / f"{name}{suffix}", kspace.astype(np.complex64))
    image = load_split(tmp_path)[0].image(dice)
    image = image * (truth.norm() / image.norm())
    assert (image - truth[0]).norm() < 0.75 * np.linalg.norm(noise)


def test_windows_of_a_full_scan_keep_its_coils_and_noise(tmp_path, make_kspace, dice):
    for name in "ab":
        np.savez(tmp_path / f"{name}.npz", kspace=make_kspace(4, 64, 80, noise=0.03))
    frame = load_split(tmp_path)[0].draw(dice)
    assert isinstance(frame, FullFrame)
    batch = RawDraft.of([frame] * 6, 48, dice).measure(dice, CPU, ideal=True)
    assert batch.y.shape == (6, 2, 4, 48, 48)
    torch.testing.assert_close(
        misfit_over_sigma(batch), torch.ones(6), rtol=0.15, atol=0
    )


@pytest.mark.parametrize("zero_filled", [False, True])
def test_a_stored_reconstruction_is_a_target_unless_it_is_aliased(
    tmp_path, make_kspace, zero_filled
):
    full = make_kspace(4, 48, 48)
    kept = full * ((np.arange(48) % 2 == 0) | (abs(np.arange(48) - 24) < 8))
    for name in "ab":
        write_fastmri(tmp_path / f"{name}.h5", kept if zero_filled else full)
        with h5py.File(tmp_path / f"{name}.h5", "r+") as file:
            file["kspace"][0] = kept
    assert load_split(tmp_path)[0].targets != zero_filled


@pytest.mark.parametrize("size", [32, 48])
def test_masks_fit_the_smallest_scans(dice, size):
    masks = draw_masks(300, size, 4, dice)
    assert masks.any((1, 2, 3)).all() and 0.2 < masks.mean() < 0.8


def test_a_zero_filled_image_is_not_taken_for_a_scan(folder, make_kspace):
    np.save(
        folder / "aliased.npy", to_image(make_kspace(1, 48, 48) * np.resize([1, 0], 48))
    )
    with pytest.raises(ValueError, match=r"aliased\.npy"):
        load_split(folder)


@pytest.mark.parametrize("coils", [1, 6])
def test_each_simulated_scan_has_the_noise_that_its_physics_states(
    head, dice, monkeypatch, coils
):
    monkeypatch.setattr(scans, "COILS", {coils: 1})
    image = head((96, 96)).norm(dim=1)[0]
    draft = Draft.of([draw_target(image, 64, dice) for _ in range(8)], dice)
    batch = draft.measure(dice, CPU, ideal=True)
    sigma = batch.physics.noise_model.sigma
    assert sigma.max() > 5 * sigma.min()
    torch.testing.assert_close(
        misfit_over_sigma(batch), torch.ones(8), rtol=0.1, atol=0
    )


def error_and_draw(examples):
    return (examples[:, :2] - examples[:, 4:]).flatten(1), examples[:, 2:4].flatten(1)


def test_draw_has_the_noises_level_and_is_independent_of_it(head, dice):
    images = [head((128, 128)).norm(dim=1)[0]] * 12
    noise, draw = error_and_draw(gaussian_examples(images, 96, dice))
    torch.testing.assert_close(noise.std(1), draw.std(1), rtol=0.15, atol=0)
    assert torch.cosine_similarity(noise, draw).abs().max() < 0.1


@pytest.mark.parametrize("coils", [1, 6])
def test_rollouts_pair_each_iterate_with_a_draw_of_its_error(
    head, dice, monkeypatch, coils
):
    monkeypatch.setattr(scans, "COILS", {coils: 1})
    image = head((96, 96)).norm(dim=1)[0]
    draft = Draft.of([draw_target(image, 64, dice) for _ in range(4)], dice)
    examples = roll_out(draft.measure(dice, CPU), CorrCorr().quick(), 48, dice)
    error, draw = error_and_draw(examples)
    assert (draw.norm(dim=1) / error.norm(dim=1)).log().abs().median() < 0.3
    assert torch.cosine_similarity(error, draw).abs().median() < 0.1
    assert (draw != 0).float().mean() > 0.99


def test_the_pool_holds_the_latest_examples(dice):
    pool = Pool(4, 1, CPU)
    for first, latest in (1, {1, 2, 3}), (4, {3, 4, 5, 6}):
        pool.add(torch.arange(first, first + 3.0).view(3, 1, 1, 1).expand(3, 6, 1, 1))
        assert set(pool.take(50, dice)[:, 0].flatten().tolist()) == latest
