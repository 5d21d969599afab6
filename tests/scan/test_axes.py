"""Arrays whose axes are named by letters."""

import numpy as np
import pytest
import torch

from deepinv_dgec import prepare, reconstruct
from deepinv_dgec.io.fourier import to_kspace
from deepinv_dgec.io.limits import MAX_AXIS
from deepinv_dgec.physics import biot_savart_maps, spiral_trajectory
from deepinv_dgec.scan.arguments import Arguments

LENGTHS = {"s": 2, "e": 3, "t": 4, "c": 2, "x": 16, "y": 12, "z": 10}


def adjoint(y, physics):
    return physics.A_adjoint(y)


def scan(axes):
    """Random images, their maps and their k-space, with these axes."""
    rng = np.random.default_rng(0)
    kept = axes.replace("c", "")
    image, maps = (
        rng.normal(size=[*map(LENGTHS.get, letters), 2]) @ [1, 1j]
        for letters in (kept, axes.replace("t", "").replace("e", ""))
    )
    letters = axes.replace("t", "").replace("e", "")
    maps /= np.linalg.norm(maps, axis=letters.index("c"), keepdims=True)
    coils = np.einsum(f"{kept},{letters}->{axes}", image, maps)
    return image, maps, to_kspace(coils, [n for n, a in enumerate(axes) if a in "xyz"])


OPTIONS = {"model": adjoint, "share_maps": True, "sigma": 0, "check_layout": False}


@pytest.mark.parametrize("axes", ["tcxy", "yxcts", "tscexy", "cxyz", "zcyetx"])
def test_the_image_has_the_axes_of_the_kspace(axes):
    image, maps, kspace = scan(axes)
    result = reconstruct(kspace, axes=axes, coil_maps=maps, **OPTIONS)
    assert result.error.shape == image.shape
    np.testing.assert_allclose(result.image, image, atol=1e-4)


def test_parts_and_averages_are_merged():
    image, maps, kspace = scan("tcxy")
    parts = torch.view_as_real(torch.from_numpy(np.stack([kspace, kspace])))
    result = reconstruct(parts, axes="atcxyr", coil_maps=maps, **OPTIONS)
    np.testing.assert_allclose(result.image, image, atol=1e-4)


def test_an_axis_of_length_one_stays_unless_it_holds_coils():
    kspace = scan("cxy")[2][None, :1]
    assert reconstruct(kspace, axes="tcxy", **OPTIONS).image.shape == (1, 16, 12)


@pytest.mark.parametrize("with_coils", [False, True])
def test_each_frame_has_its_mask(with_coils):
    _, maps, kspace = scan("xyct")
    mask = np.random.default_rng(1).random((1, 12, 1, 4)) < 0.6
    given = mask if with_coils else mask[:, :, 0]
    masked, zeroed = (
        reconstruct(k, axes="xyct", coil_maps=maps, mask=m, **OPTIONS).image
        for k, m in [(kspace, given), (kspace * mask, None)]
    )
    torch.testing.assert_close(masked, zeroed)
    with pytest.raises(ValueError, match=r"\(16, 12, 1, 4\)"):
        reconstruct(kspace, axes="xyct", mask=np.ones((4, 16, 12)))


@pytest.mark.parametrize("whole", [1, 2, 3])
def test_a_volume_is_cut_along_its_fully_sampled_axis(whole):
    kspace = scan("cxyz")[2][:1]
    shape = [1 if n == whole else m for n, m in enumerate(kspace.shape)]
    kspace = kspace * (np.random.default_rng(1).random(shape) < 0.7)
    result = reconstruct(kspace, axes="cxyz", **OPTIONS)
    assert len(result.report) == kspace.shape[whole]
    np.testing.assert_allclose(
        to_kspace(result.image.numpy(), [0, 1, 2]), kspace[0], atol=1e-4
    )


def test_a_volume_without_such_an_axis_is_refused():
    kspace = scan("cxyz")[2] * (np.random.default_rng(1).random((16, 12, 10)) < 0.5)
    with pytest.raises(ValueError, match="One axis must be fully sampled"):
        prepare(kspace, axes="cxyz")


@pytest.mark.parametrize(
    ("axes", "apart", "length"),
    [("tcxy", False, 4), ("ecxy", False, 3), ("tecxy", False, 4), ("tcxy", True, 1)],
)
def test_the_frames_of_each_echo_form_a_series(axes, apart, length):
    options = *[None] * 6, torch.device("cpu"), apart, None, False
    frames = Arguments(scan(axes)[2], axes, *options).open().frames
    assert {frame.series for frame in frames} == {length}


def test_a_stack_of_trajectories_that_change_with_time():
    rng = np.random.default_rng(0)
    grid = np.stack(np.meshgrid(*[np.arange(-8, 8)] * 2, indexing="ij"), -1)
    points = np.stack([grid, grid[::-1], grid[:, ::-1]])
    image = rng.normal(size=(3, 4, 16, 16)) + 0j
    maps = biot_savart_maps(2, (16, 16))[0].numpy()
    waves = np.exp(-2j * np.pi * np.einsum("tabk,xyk->tabxy", points, grid) / 16) / 16
    kspace = to_kspace(np.einsum("tabxy,tzxy,cxy->ctzab", waves, image, maps), [2])
    options = OPTIONS | {"coil_maps": maps, "shape": (16, 16)}
    result = reconstruct(kspace, axes="ctzxy", trajectory=points, **options)
    np.testing.assert_allclose(result.image, image, atol=2e-2)
    with pytest.raises(ValueError, match=r"\(3, 16, 16, 2\)"):
        reconstruct(kspace, axes="ctzxy", trajectory=points[:2], **options)


def test_a_shot_may_be_longer_than_any_side_of_an_image():
    points = spiral_trajectory(16, 1, edge=0.8, oversampling=80)
    assert points.shape[1] > MAX_AXIS
    kspace = torch.exp(-points.square().sum(-1) / 8)[None] + 0j
    options = {"trajectory": points, "shape": (16, 16), "model": adjoint}
    lettered = reconstruct(kspace, axes="cxy", **options)
    torch.testing.assert_close(lettered.image, reconstruct(kspace, **options).image)
