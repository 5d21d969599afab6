"""Series through DGEC and through the pipeline."""

from __future__ import annotations

import h5py
import numpy as np
import pytest
import torch
from deepinv.datasets import CMRxReconSliceDataset
from deepinv.physics import MRI, DynamicMRI, GaussianNoise, SequentialMRI
from deepinv.physics.generator import RandomMaskGenerator

from deepinv_dgec import DGEC, WaveletMRI, prepare, reconstruct
from deepinv_dgec.demo import head_slice
from deepinv_dgec.optim import windows
from deepinv_dgec.optim.basis import learn_basis
from deepinv_dgec.physics import (
    DynamicMultiCoilMRI,
    LineMaskGenerator,
    biot_savart_maps,
    radial_trajectory,
)
from deepinv_dgec.physics.dynamic import split
from deepinv_dgec.tensors import fft2c, power, to_channels, to_complex

SIZE = 48, 48


def beating(length=6, size=SIZE):
    """A head with a disc whose brightness changes, as ``[1,2,T,H,W]``."""
    rows, columns = (torch.linspace(-1, 1, n) for n in size)
    disc = torch.hypot(rows[:, None], columns - 0.2) < 0.25
    gains = 1 + 0.5 * disc * torch.arange(length).sin()[:, None, None]
    return head_slice(size)[:, :, None] * gains


def scanned(x, coils=3, acceleration=4, masks=None):
    length, size = x.shape[2], tuple(x.shape[3:])
    mask = LineMaskGenerator(size, acceleration).step(masks or length, seed=0)["mask"]
    noise = GaussianNoise(0.003, rng=torch.Generator().manual_seed(1))
    physics = DynamicMRI(mask[:, 0], noise_model=noise)
    if coils > 1:
        maps = biot_savart_maps(coils, size)
        physics = DynamicMultiCoilMRI(mask[:, 0], maps, noise_model=noise)
    return physics(x), physics


def apart(y, physics):
    model = DGEC(sigma=0.003)
    return torch.stack([model(*frame) for frame in split(y, physics)], 2)


def decibels(a, b):
    return float(10 * (a.square().sum() / b.square().sum()).log10())


@pytest.mark.parametrize("coils", [1, 3])
def test_frames_help_each_other(coils):
    y, physics = scanned(x := beating(), coils)
    assert decibels(apart(y, physics) - x, DGEC()(y, physics) - x) > 3


def test_frames_with_their_own_trajectories_help_each_other():
    x = beating(4, (32, 32))
    points = radial_trajectory(32, 24).unflatten(0, (4, 6))
    noise = GaussianNoise(0.003, rng=torch.Generator().manual_seed(1))
    maps = biot_savart_maps(2, (32, 32))
    physics = DynamicMultiCoilMRI(None, maps, points, noise_model=noise)
    y = physics(x)
    assert decibels(apart(y, physics) - x, DGEC()(y, physics) - x) > 3


def test_a_series_may_have_one_frame():
    y, physics = scanned(x := beating(1), acceleration=2)
    assert decibels(apart(y, physics) - x, DGEC()(y, physics) - x) > -0.5


def unrelated():
    head = head_slice(SIZE)
    return torch.stack([head, head.mT, head.roll((9, 17), (2, 3))], 2)


def test_unrelated_frames_are_kept_apart():
    y, physics = scanned(x := unrelated(), acceleration=3, masks=1)
    assert decibels(apart(y, physics) - x, DGEC()(y, physics) - x) > -0.1


def basis_of(frames):
    physics = DynamicMRI(torch.ones(*frames.shape[-2:]))
    return learn_basis(WaveletMRI(physics).encode(physics.A(frames), 0.003))


def test_the_basis_unmixes_images_that_principal_components_would_not():
    sources = to_complex(unrelated())[0, 0]
    draw = torch.randn(3, 3, generator=torch.Generator().manual_seed(0))
    mixing = torch.linalg.qr(draw)[0] + 0j
    frames = torch.einsum("tj,jhw->thw", mixing, sources)
    basis = basis_of(to_channels(frames[None, None]))
    assert power(mixing.mH @ basis.matrix[0]).amax(1).min() > 0.9


def test_the_phase_of_echoes_is_taken_out():
    field = torch.linspace(-2, 2, SIZE[1]) * torch.arange(6)[:, None, None]
    frames = to_complex(head_slice(SIZE))[0] * torch.exp(1j * field)
    basis = basis_of(to_channels(frames[None, None]))
    energy = power(basis.components(frames[None, :, None])).sum((0, 2, 3))
    assert energy.max() > 0.98 * energy.sum()


def test_each_frame_has_an_error_map():
    y, physics = scanned(x := beating(), acceleration=3)
    result = DGEC().solve(y, physics)
    assert result.error.shape == (1, 1, 6, *SIZE) and result.notes == [None]
    for frame in range(6):
        true = (result.image - x)[:, :, frame]
        assert abs(decibels(result.error[:, :, frame], true)) < 3


def test_series_of_a_batch_are_independent_and_free_of_units():
    x = torch.cat([beating(3), 1e4 * unrelated()])
    _, physics = scanned(x)
    y, sigma = physics.A(x), torch.tensor([0.003, 30])
    options = {"max_iter": 4, "params_algo": {"bfloat16": False}}
    both = DGEC(sigma=sigma, **options)(y, physics)
    for row, unit in enumerate((1, 1e4)):
        alone = DGEC(sigma=0.003, **options)(y[row, None] / unit, physics)
        assert decibels(both[row] / unit - alone, alone) < -45


def test_gradients_and_a_first_guess_pass_through_a_series():
    y, physics = scanned(x := beating(3, (32, 32)))
    model = DGEC(unfold=True, max_iter=2)
    guessed = model(y.requires_grad_(), physics, init=x)
    assert (guessed - x).norm() < (model(y, physics) - x).norm()
    guessed.square().sum().backward()
    assert y.grad.isfinite().all() and y.grad.any()


def test_sequential_shots_are_one_scan_whose_repeats_average():
    x = head_slice(SIZE)
    mask = LineMaskGenerator(SIZE, 2).step(seed=0)["mask"]
    noise = GaussianNoise(0.04, rng=torch.Generator().manual_seed(1))
    physics = SequentialMRI(mask[:, :, None].repeat(1, 1, 4, 1, 1), noise_model=noise)
    y = physics(x)
    expected = DGEC(sigma=0.02)(y.mean(2), MRI(mask))
    assert decibels(DGEC()(y, physics) - expected, expected) < -45


def test_cmrxrecon_dataset(tmp_path):
    pytest.importorskip("mat73")
    kspace = fft2c(to_complex(beating(4))[0, 0]).numpy()
    # MATLAB 7.3 stores its axes in reverse: frames, slices, columns, rows.
    stored = np.empty((4, 2, *SIZE), [("real", "f4"), ("imag", "f4")])
    stored["real"], stored["imag"] = (
        part.swapaxes(1, 2)[:, None] for part in (kspace.real, kspace.imag)
    )
    path = tmp_path / "SingleCoil/Cine/TrainingSet/FullSample/P001/cine_sax.mat"
    path.parent.mkdir(parents=True)
    with h5py.File(path, "w", userblock_size=512) as file:
        file["kspace_single_full"] = stored
        file["kspace_single_full"].attrs["MATLAB_class"] = np.bytes_("single")
    masks = RandomMaskGenerator((2, 4, *SIZE), 4)
    # The dataset would seed the mask by the file's path, which differs from run to run.
    masks.step = lambda step=masks.step, **given: step(**given | {"seed": 2})
    item = CMRxReconSliceDataset(
        tmp_path,
        mask_dir=None,
        mask_generator=masks,
        pad_size=None,
        use_dict_output=True,
    )[0]
    x, y = item["x"][None], item["y"][None]
    physics = DynamicMRI(item["params"]["mask"][None])
    result = DGEC().solve(y, physics)
    assert not result.diverged
    assert decibels(physics.A_adjoint(y) - x, result.image - x) > 5


@pytest.mark.parametrize("length", [1, 4, 5, 32, 33, 60, 61, 1000])
def test_windows_give_each_frame_once(length):
    parts = windows.windows(length)
    assert max(part.stop - part.start for part in parts) <= windows.WINDOW
    frames = [(list(range(length)[part]), part.stop < length) for part in parts]
    blended = windows.stitched(frames, lambda a, b, share: a + (b - a) * share)
    assert list(blended) == list(range(length))


def test_a_long_series_runs_in_windows_in_the_pipeline_as_in_dgec():
    y, physics = scanned(x := beating(34, (32, 32)), coils=1, acceleration=2)
    lengths = []
    model = DGEC(max_iter=3, callback=lambda s: lengths.append(s.estimate.shape[2]))
    direct = model(y, physics)
    piped = reconstruct(to_complex(y)[0, 0], axes="txy", sigma=0.003, model=model)
    assert lengths == [19] * 12
    assert decibels(physics.A_adjoint(y) - x, direct - x) > 3
    true = to_complex(x)[0, 0]
    assert (piped.image - true).norm() < 1.2 * (direct - x).norm()
    with pytest.raises(ValueError, match="compute_metrics"):
        model(y, physics, compute_metrics=True)


@pytest.mark.filterwarnings("ignore:D-GEC began to diverge")
def test_a_frame_that_was_cut_short_is_doubted_and_does_not_harm_the_others():
    y, physics = scanned(beating(4, (32, 32)), acceleration=2)
    kspace = to_complex(y)[0, 0].transpose(0, 1).clone()
    kspace[3, ..., 13:] = 0
    options = {"axes": "tcxy", "coil_maps": physics.coil_maps[0], "sigma": 0.003}
    result, rest = (reconstruct(k, **options) for k in (kspace, kspace[:3]))
    assert result.error[3].isnan().all() and "centre" in result.report[3]["note"]
    torch.testing.assert_close(result.image[:3], rest.image)
    torch.testing.assert_close(result.error[:3], rest.error)


def test_empty_frames_stay_empty_and_other_models_get_frames_apart():
    y, physics = scanned(x := beating(4), acceleration=2)
    kspace, true = to_complex(y)[0, 0].transpose(0, 1), to_complex(x)[0, 0]
    kspace[1], true[1] = 0, 0
    options = {"axes": "tcxy", "coil_maps": physics.coil_maps[0], "sigma": 0.003}
    result = reconstruct(kspace, **options)
    assert not result.image[1].any() and "zero" in result.report[1]["note"]
    assert (result.image - true).norm() < 0.1 * true.norm()
    posed = to_complex(DGEC()(*prepare(kspace, **options)))[0, 0]
    assert (posed - true).norm() < 0.1 * true.norm()

    def zero_fill(y, physics):
        assert y.shape == (1, 2, 3, *SIZE)
        return physics.A_adjoint(y)

    assert reconstruct(kspace, model=zero_fill, **options).image.shape == true.shape
