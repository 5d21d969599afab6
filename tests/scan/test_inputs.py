"""Every way of passing a scan gives the same image, or a refusal that says why."""

import tracemalloc

import numpy as np
import pytest
import torch

from deepinv_dgec import prepare, reconstruct
from deepinv_dgec.scan import estimate_maps, zero_filled
from deepinv_dgec.scan.inputs import Scan
from deepinv_dgec.tensors import ifft2c


def test_mask_shapes_and_types_agree(phantom, sense):
    scan = phantom(40, 48, coils=3)
    lines = scan.lines()
    expected = reconstruct(scan.kspace * lines, model=sense).image
    for mask in (
        lines,
        lines.expand(40, 48).numpy().astype(np.uint8),
        (scan.kspace * lines) != 0,
        lines.expand(1, 1, 40, 48).double(),
        lines.expand(1, 2, 40, 48).float(),
    ):
        assert torch.equal(
            reconstruct(scan.kspace, mask=mask, model=sense).image, expected
        )


def test_array_types_agree_and_are_left_untouched(phantom, sense):
    scan = phantom(40, 48, coils=3)
    kspace = (scan.kspace * scan.lines()).numpy()
    expected = reconstruct(kspace, coil_maps=scan.maps, model=sense).image
    backwards = kspace[..., ::-1].copy()[..., ::-1]
    for data in (
        kspace.astype(">c16"),
        np.asfortranarray(kspace),
        backwards,
        torch.tensor(kspace),
    ):
        result = reconstruct(data, coil_maps=scan.maps.cdouble(), model=sense)
        assert (result.image.dtype, result.error.dtype) == (
            torch.complex64,
            torch.float32,
        )
        assert torch.equal(result.image, expected)
        assert np.array_equal(data, (scan.kspace * scan.lines()).numpy())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.zeros(48)}, "mask is empty"),
        ({"mask": np.ones((48, 40))}, "does not fit"),
        ({"mask": np.full(48, 0.5)}, "zeros and ones"),
        ({"mask": np.arange(96).reshape(1, 2, 1, 48) < 60}, "same for every coil"),
        ({"coil_maps": np.ones((2, 40, 48))}, "do not fit"),
        ({"coil_maps": np.zeros((3, 40, 48))}, "all zero"),
        ({"coil_maps": np.full((3, 40, 48), np.nan)}, "NaN"),
        ({"sigma": -1}, "non-negative"),
        ({"sigma": [1, 2]}, "one for each"),
        ({"noise": np.ones((4, 100))}, "neither"),
        ({"noise": np.zeros((3, 100))}, "neither"),
        ({"noise": -np.eye(3)}, "positive"),
        ({"sets": 3}, "sets must be"),
        ({"model": lambda y, physics: y}, "must return"),
    ],
)
def test_bad_options_are_refused(phantom, options, message):
    with pytest.raises(ValueError, match=message):
        reconstruct(phantom(40, 48, coils=3).kspace, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda k: k.index_fill(2, torch.tensor(3), torch.nan), "NaN or infinite"),
        (lambda k: torch.stack([k, k * torch.inf]), "NaN or infinite"),
        (lambda k: k.abs(), "must be complex"),
        (lambda k: k[0, 0], r"must be \[H, W\]"),
        (lambda k: k[:0], r"must be \[H, W\]"),
        (lambda k: "scan.h5", "array or a tensor"),
        (lambda k: k.movedim(0, -1), "moveaxis"),
        (lambda k: k.repeat(4, 1, 1).movedim(0, -1), "moveaxis"),
        (lambda k: ifft2c(k).movedim(0, -1), "moveaxis"),
        (ifft2c, "coil images"),
        (lambda k: (zero_filled(k) > 0.1) + 0j, "coil images"),
        (
            lambda k: torch.fft.ifftshift(k, (-2, -1)),
            r"fftshift\(kspace, axes=\(-2, -1\)",
        ),
        (lambda k: torch.fft.ifftshift(k, -1), r"fftshift\(kspace, axes=\(-1,\)"),
        (lambda k: k[:1, :1, :1].expand(64, 2**15, 2**15), "past the limit"),
    ],
)
def test_bad_kspace_is_refused(phantom, change, message):
    with pytest.raises(ValueError, match=message):
        prepare(change(phantom().kspace))


def test_noise_as_samples_or_covariance(phantom):
    scan = phantom(40, 48, coils=3)
    samples = (scan.noise.flatten(1) * torch.tensor([[0.01], [0.02j], [0.05]])).numpy()
    covariance = samples @ samples.conj().T / samples.shape[1]
    first, *others = (
        prepare(scan.kspace, noise=n)[0] for n in (samples, samples.T, covariance)
    )
    for other in others:
        torch.testing.assert_close(other, first, atol=1e-4, rtol=1e-4)


def test_a_volume_is_converted_one_slice_at_a_time(phantom):
    kspace = phantom(32, 32, coils=2).kspace.numpy().astype(np.complex128)
    volume = np.broadcast_to(kspace, (40, *kspace.shape))
    tracemalloc.start()
    Scan(volume, None, None, None, None, torch.device("cpu"))[39]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < volume.nbytes / 8


def test_the_layout_check_can_be_overruled(phantom, sense):
    kspace = phantom(coils=1).kspace[..., 30:]
    with pytest.raises(ValueError, match="check_layout=False"):
        reconstruct(kspace)
    image = reconstruct(kspace, model=sense, check_layout=False, refill=True).image
    torch.testing.assert_close(image.abs(), zero_filled(kspace))


def test_maps_from_a_separate_calibration_scan(phantom, sense):
    scan = phantom()
    maps = estimate_maps(scan.kspace * (abs(torch.arange(64) - 32) < 10))
    result = reconstruct(scan.kspace * scan.lines(2, 1), coil_maps=maps, model=sense)
    assert scan.error(result.image) < 0.03
    with pytest.raises(ValueError, match="not all zero"):
        estimate_maps(0 * scan.kspace)
