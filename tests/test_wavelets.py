import numpy as np
import pytest
import pywt
import torch

from deepinv_dgec.wavelets import WaveletTransform

TRANSFORMS = [("haar", 4), ("haar", 1), ("db2", 3), ("sym5", 2), ("coif2", 4)]


@pytest.mark.filterwarnings("ignore:Level value")
@pytest.mark.parametrize("wavelet, levels", TRANSFORMS)
@pytest.mark.parametrize("size", [(32, 48), (21, 37)])
def test_equals_pywavelets(wavelet, levels, size):
    x = np.random.default_rng(0).normal(size=(2, *size, 2)) @ [1, 1j]
    padded = np.pad(x, [(0, 0), *((0, -n % 2**levels) for n in size)])
    bands = pywt.wavedec2(padded, wavelet, "periodization", levels)
    transform = WaveletTransform(wavelet, levels)

    packed = transform.analyse(torch.from_numpy(x))

    expected = pywt.coeffs_to_array(bands, axes=(-2, -1))[0]
    np.testing.assert_allclose(packed, expected, atol=1e-10)
    in_order = [bands[0], *(band for level in bands[1:] for band in level)]
    means = np.stack([band.mean((-2, -1)) for band in in_order], -1)
    np.testing.assert_allclose(transform.subband_mean(packed), means, atol=1e-10)
    np.testing.assert_allclose(transform.synthesise(packed, size), x, atol=1e-8)


@pytest.mark.parametrize("wavelet, levels", TRANSFORMS)
def test_gradient_is_the_inverse(wavelet, levels, device, rng):
    transform = WaveletTransform(wavelet, levels)
    x = torch.randn(2, 20, 30, generator=rng, device=device, requires_grad=True)
    coefficients = transform.analyse(x)
    weights = torch.randn(coefficients.shape, generator=rng, device=device)
    (gradient,) = torch.autograd.grad((coefficients * weights).sum(), x)
    torch.testing.assert_close(gradient, transform.synthesise(weights, (20, 30)))


@pytest.mark.parametrize("wavelet, levels", TRANSFORMS)
def test_spectra_are_those_of_the_basis_functions(wavelet, levels):
    transform = WaveletTransform(wavelet, levels)
    for index, (rows, columns) in enumerate(
        zip(*transform.spectra((32, 48)), strict=True)
    ):
        coefficients = torch.zeros(32, 48)
        band = transform.subbands(coefficients)[index]
        band[0, 0] = 1
        spectrum = torch.fft.fft2(transform.synthesise(coefficients), norm="ortho")
        expected = band.numel() * spectrum.abs().square()
        torch.testing.assert_close(rows[:, None] * columns, expected, atol=1e-4, rtol=0)


def test_expand_inverts_subband_mean():
    transform = WaveletTransform()
    values = torch.arange(26.0).view(2, 13)
    assert torch.equal(
        transform.subband_mean(transform.expand(values, (30, 40))), values
    )


def test_spread_is_the_diagonal_of_the_pixel_covariance():
    transform = WaveletTransform(levels=2)
    variances = torch.rand(8, 8, generator=torch.Generator().manual_seed(0))
    basis = transform.synthesise(torch.eye(64).view(64, 8, 8), (7, 6))
    expected = (variances.view(64, 1, 1) * basis.square()).sum(0)
    torch.testing.assert_close(transform.spread(variances, (7, 6)), expected)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (("bior2.2", 2), "not orthogonal"),
        (("dmey", 2), "not orthogonal"),
        (("nonsense", 2), "nonsense"),
        (("haar", 0), "levels"),
        (("haar", 40), "levels"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        WaveletTransform(*arguments)


@pytest.mark.parametrize(
    "wavelet, levels", [("haar", 1), ("haar", 4), ("haar", 6), ("db2", 2)]
)
@pytest.mark.parametrize("size", [(64, 128), (37, 50)])
def test_scaling_weighs_each_subband(wavelet, levels, size):
    transform, rng = WaveletTransform(wavelet, levels), torch.Generator().manual_seed(0)
    x = torch.randn(2, 3, 2, *size, dtype=torch.complex64, generator=rng)
    weights = torch.rand(3, 2, transform.n_subbands, generator=rng)
    scaled = [
        b * w[..., None, None]
        for b, w in zip(transform.decompose(x), weights.unbind(-1), strict=True)
    ]
    expected = transform.recompose(scaled)[..., : size[0], : size[1]]
    torch.testing.assert_close(transform.scaling(weights, size)(x), expected)
