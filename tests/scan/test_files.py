"""``reconstruct`` and ``prepare`` on what ``open_scan`` gives, beside the command."""

import numpy as np
import pytest
import torch

from deepinv_dgec import DGEC, CorrCorr, prepare, reconstruct
from deepinv_dgec.cli import main
from deepinv_dgec.io import RawScan, open_scan
from deepinv_dgec.io.fourier import crop, pad, to_image, to_kspace
from deepinv_dgec.tensors import to_complex

SIZE = (32, 32)
OFFSET = np.arange(32) - 16
LINES = (OFFSET % 2 == 0) | (abs(OFFSET) < 7)
FULL = np.ones(32, bool)


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def coils(make_kspace):
    """Clean coil images, with the readout oversampled twice."""
    return pad(to_image(make_kspace(4, *SIZE, noise=0)), (64, 32))


@pytest.fixture
def truth(coils):
    return crop(np.linalg.norm(coils, axis=0), SIZE)


@pytest.fixture
def measure(coils):
    rng = np.random.default_rng(0)

    def measure(gain=1, sigma=2e-3):
        noise = rng.normal(0, sigma, (4, 64, 64)).view(complex)
        return (gain * to_kspace(coils) + noise).astype(np.complex64)

    return measure


@pytest.fixture
def write(ismrmrd_header, write_ismrmrd):
    def write(readouts, **header):
        return write_ismrmrd(
            ismrmrd_header((64, 32, 1), (*SIZE, 1), **header), readouts
        )

    return write


def lines(kspace, mask=LINES, **fields):
    return [(kspace[..., i], {"line": i, **fields}) for i in np.flatnonzero(mask)]


def in_memory(*slices):
    shape = (len(slices), 1, *slices[0].shape)
    return RawScan("test", shape, lambda i: slices[i][None], image_size=SIZE)


def error(image, truth):
    return np.linalg.norm(np.abs(np.asarray(image)) - truth) / np.linalg.norm(truth)


def both_ways(path, options="", **arguments):
    """The result in Python, which must be the command's."""
    command = f"x.npy --error-map e.npy --device cpu {options}".split()
    assert main(["reconstruct", str(path), *command]) == 0
    with open_scan(path) as scan:
        result = reconstruct(scan, device="cpu", **arguments)
    for name, ours in ("x.npy", result.image), ("e.npy", result.error):
        torch.testing.assert_close(ours, torch.from_numpy(np.load(name)))
    return result


def test_slices_and_frames(measure, write, truth):
    gains = np.array([[1, 0.5j], [2, -1]])
    readouts = []
    for (s, t), gain in np.ndenumerate(gains):
        readouts += lines(measure(gain), slice=s, contrast=t, position=(0, 0, 4 * s))
    result = both_ways(write(readouts), "--sigma 0.002", sigma=0.002)
    assert error(result.image, abs(gains)[..., None, None] * truth) < 0.02
    first, second = result.image[0].flatten(1)
    assert first.vdot(second).angle() == pytest.approx(np.pi / 2, abs=0.01)
    assert [r["sigma"] for r in result.report] == pytest.approx([0.002] * 4)


def test_a_mask_of_lines_gives_one_image_in_any_form(measure, write, truth):
    path = write(lines(np.where(LINES, measure(), 0.01), FULL))
    images = []
    for mask in LINES, np.tile(LINES, (64, 1)):
        np.save("mask.npy", mask)
        images.append(both_ways(path, "--overwrite --mask mask.npy", mask=mask).image)
    assert error(images[0], truth) < 0.02
    assert torch.equal(*images)


def test_a_mask_of_points_and_given_maps(measure, write, coils, truth):
    mask = LINES | (np.random.default_rng(0).random((64, 32)) < 0.3)
    maps = 2 * coils / np.linalg.norm(coils, axis=0).clip(0.1)
    np.save("mask.npy", mask)
    np.save("maps.npy", maps)
    path = write(lines(np.where(mask, measure(), 0.01), FULL))
    options = "--mask mask.npy --maps maps.npy"
    result = both_ways(path, options, mask=mask, coil_maps=maps)
    assert error(result.image, truth / 2) < 0.02


def test_a_partial_echo(measure, write, truth):
    kspace = measure()
    kspace[:, :12] = 0
    result = both_ways(write(lines(kspace[:, 12:], center_sample=20)))
    plain = crop(np.linalg.norm(to_image(kspace), axis=0), SIZE)
    assert error(result.image, truth) < error(plain, truth)


def test_a_separate_calibration(measure, write, truth):
    readouts = lines(measure(), OFFSET % 2 == 0)
    readouts += lines(measure(5j), abs(OFFSET) < 9, flag=20)
    path = write(readouts, calibration="separate")
    result = both_ways(path)
    assert result.report[0]["coil_maps"] == "separate"
    assert error(result.image, truth) < 0.05
    with open_scan(path) as scan:
        prepared = to_complex(DGEC()(*prepare(scan)))[0, 0]
    assert prepared.shape == SIZE and error(prepared, truth) < 0.05


def test_refill_keeps_the_noise_that_the_default_removes(measure, write, truth):
    path = write(lines(kspace := measure(sigma=0.05), FULL))
    plain = crop(np.linalg.norm(to_image(kspace), axis=0), SIZE)
    assert error(both_ways(path, "--refill", refill=True).image, plain) < 1e-4
    assert error(both_ways(path, "--overwrite").image, truth) < error(plain, truth) / 2


def test_the_large_weights(measure, write, truth):
    path = write(lines(measure(sigma=0.02)))
    model = DGEC(CorrCorr(pretrained="large"))
    large = both_ways(path, "--weights large", model=model).image
    assert error(large, truth) < 0.03
    assert error(large, both_ways(path, "--overwrite").image.abs().numpy()) > 1e-3


@pytest.mark.parametrize("row", [12, 13])
def test_a_spike_in_an_oversampled_readout(measure, truth, row):
    kspace = measure()
    kspace[:, row, 7] += abs(kspace).max()
    result = reconstruct(in_memory(kspace))
    assert result.report[0]["spikes"] == 1
    assert error(result.image, truth) < 0.02


def test_prepare_takes_slices_of_which_only_some_can_be_narrowed(measure, truth):
    whole, partial = measure(), measure()
    partial[:, :4] = 0
    images = to_complex(DGEC()(*prepare(in_memory(whole, partial, 0 * whole), sets=1)))
    first, second, blank = crop(images[:, 0], SIZE)
    assert error(first, truth) < 0.02 and error(second, truth) < 0.06
    assert not blank.any()
