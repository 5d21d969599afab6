"""Maps from all frames of a series, and the maps of a result."""

import weakref

import pytest
import torch
from torch.nn.functional import interpolate

from deepinv_dgec import prepare, reconstruct
from deepinv_dgec.scan.calibration import calibrate_frames
from deepinv_dgec.scan.inputs import Slice
from deepinv_dgec.tensors import fft2c, power, to_channels


def changed(image, kind, t):
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, len(image))] * 2, indexing="ij")
    if kind == "bolus":
        spot = torch.exp(-((x - 0.2) ** 2 + y**2) / 0.02)
        return image * (1 + 6 * spot * 2 ** -((t / 2 - 2.5) ** 2))
    if kind == "inversion":
        return image * (1 - 2 * torch.exp(-t / (2 + 6 * image.abs())))
    if kind == "echoes":
        return image * torch.exp(t * (-0.05 + 0.3j * (x + y**2)))
    return image.roll(round(2 * torch.tensor(t / 2).sin().item()), 0)


@pytest.mark.parametrize("kind", ["bolus", "inversion", "echoes", "breathing"])
def test_interleaved_frames_leave_no_ghost_in_the_maps(phantom, kind):
    scan, rng = phantom(48, 48), torch.Generator().manual_seed(0)
    frames = []
    for t in range(12):
        mask = (torch.arange(48) % 3 == t % 3).expand(48, 48)
        kspace = fft2c(scan.maps * changed(scan.image, kind, t))
        kspace += 0.004 * torch.randn(kspace.shape, dtype=kspace.dtype, generator=rng)
        frames.append(Slice(kspace * mask, mask))
    (maps,) = calibrate_frames(frames).maps
    kept = power((maps.conj() * scan.maps).sum(0) * scan.image).sum()
    assert kept > (1 - 1e-3) * power(scan.image).sum()


def test_a_frame_with_a_wider_centre_does_not_decide_alone(phantom):
    scan = phantom(64, 64, radius=0.3)
    images = [scan.image.roll(shift, 0) for shift in (-18, 18, 0)]
    masks = [scan.lines(3, centre).expand(64, 64) for centre in (8, 8, 14)]
    frames = [Slice(scan.measure(x) * m, m) for x, m in zip(images, masks, strict=True)]
    (maps,) = calibrate_frames(frames).maps
    for image in images:
        kept = power((maps.conj() * scan.maps).sum(0) * image).sum()
        assert kept > (1 - 1e-3) * power(image).sum()


@pytest.mark.parametrize("centre", [2, 16])
def test_a_long_series_is_not_held_in_memory(phantom, centre):
    scan, alive, most = phantom(32, 32, coils=2), weakref.WeakSet(), []

    class Frames:
        def __len__(self):
            return 100

        def __getitem__(self, t):
            lines = scan.lines(32, centre) | (torch.arange(32) % 2 == range(100)[t] % 2)
            alive.add(kspace := scan.kspace * lines)
            most.append(len(alive))
            return Slice(kspace, lines.expand(32, 32))

    calibrate_frames(Frames())
    assert max(most) < 6


def test_frames_without_a_common_centre_are_refused(phantom):
    scan = phantom()
    kspace = torch.stack([scan.kspace * (torch.arange(64) % 4 == t) for t in (0, 1)])
    with pytest.raises(ValueError, match="over all frames"):
        prepare(kspace, axes="tcxy")


def test_interleaved_frames_with_nothing_in_common_are_refused(phantom):
    scan, rng = phantom(48, 48), torch.Generator().manual_seed(0)
    phases = interpolate(6 * torch.rand(1, 8, 6, 6, generator=rng), 48, mode="bicubic")
    kspace = fft2c(scan.maps * scan.image * torch.exp(1j * phases[0, :, None]))
    lines = torch.arange(48) % 4 == torch.arange(8).view(8, 1, 1, 1) % 4
    with pytest.raises(ValueError, match="change too much"):
        prepare(kspace * lines, axes="tcxy")


def test_prepare_poses_each_slice_as_a_series(phantom):
    scan = phantom(32, 32, sigma=1e-4)
    images = torch.stack([scan.image, 2j * scan.image, scan.image.flip(0)])
    kspace = torch.stack([scan.measure(x) for x in images])
    y, physics = prepare(
        torch.stack([kspace, 3 * kspace]), axes="stcxy", coil_maps=scan.maps
    )
    truth = to_channels(torch.stack([images, 3 * images])[:, None])
    assert (physics.A(truth) - y).norm() < 0.01 * y.norm()


def test_the_maps_of_a_result_give_its_image_again(phantom, sense):
    scan = phantom()
    kspace = scan.kspace * scan.lines() * torch.tensor([1, 0, 2j]).view(3, 1, 1, 1)
    first = reconstruct(kspace, model=sense)
    assert first.coil_maps.shape == (3, 1, 6, 64, 64) and not first.coil_maps[1].any()
    again = reconstruct(kspace, model=sense, coil_maps=first.coil_maps)
    assert (again.image - first.image).norm() < 0.02 * first.image.norm()
    assert again.coil_maps.equal(first.coil_maps)
