import pytest
import torch
from deepinv.physics import MRI, GaussianNoise, Inpainting, MultiCoilMRI

from deepinv_dgec import WaveletMRI
from deepinv_dgec.physics import MultiSetMRI, biot_savart_maps
from deepinv_dgec.tensors import to_channels, to_complex


class CustomMRI(MultiCoilMRI):
    def A(self, x, **kwargs):
        return 3 * super().A(x.flip(-1), **kwargs)

    def A_adjoint(self, y, **kwargs):
        return 3 * super().A_adjoint(y, **kwargs).flip(-1)


def build(kind, size, sampling="points"):
    generator = torch.Generator().manual_seed(0)
    shape = {"points": size, "columns": (1, size[1]), "rows": (size[0], 1)}[sampling]
    mask = (
        (torch.rand(2, 1, *shape, generator=generator) < 0.5)
        .float()
        .expand(2, 1, *size)
    )
    noise = GaussianNoise(0.1, rng=generator)
    if kind == "single":
        return MRI(mask, noise_model=noise), 2
    if kind == "sets":
        maps = torch.randn(2, 2, 3, *size, dtype=torch.complex64, generator=generator)
        return MultiSetMRI(mask, maps, noise_model=noise), 4
    if kind == "real":
        return Inpainting((1, *size), mask=mask[0].clone(), noise_model=noise), 1
    cls = MultiCoilMRI if kind == "coils" else CustomMRI
    return cls(mask, biot_savart_maps(3, size), noise_model=noise), 2


@pytest.mark.parametrize("kind", ["single", "coils", "sets"])
@pytest.mark.parametrize("size", [(16, 32), (13, 21)])
@pytest.mark.parametrize("wavelet", ["haar", "db3"])
def test_adjoint_and_image(kind, size, wavelet):
    inner, channels = build(kind, size)
    physics = WaveletMRI(inner, wavelet)
    generator = torch.Generator().manual_seed(1)
    c = torch.randn(2, channels, 16, 32, generator=generator)
    y = torch.randn(physics.A(c).shape, generator=generator)
    torch.testing.assert_close(
        (physics.A(c) * y).sum(), (c * physics.A_adjoint(y)).sum(), rtol=1e-4, atol=1e-4
    )
    x = torch.randn(2, channels, *size, generator=generator)
    torch.testing.assert_close(physics.A(physics.to_coefficients(x)), inner.A(x))


@pytest.mark.parametrize("size", [(16, 32), (13, 21)])
def test_norm_is_one_for_a_mask(size):
    physics = WaveletMRI(build("single", size)[0])
    start = torch.randn(2, 2, 16, 32, generator=torch.Generator().manual_seed(0))
    assert physics.compute_sqnorm(start, verbose=False) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("kind", ["single", "coils", "sets"])
def test_noise_lands_on_sampled_points_only(kind):
    inner, channels = build(kind, (32, 32))
    physics = WaveletMRI(inner)
    physics.update(sigma=2.0)
    y = physics(torch.zeros(2, channels, 32, 32))
    sampled = (inner.mask if y.ndim == 4 else inner.mask[:, :, None]).expand_as(y) > 0
    assert not y[~sampled].any()
    assert y[sampled].std() == pytest.approx(2, rel=0.06)


def test_follows_the_wrapped_physics():
    inner, _ = build("single", (16, 16))
    physics = WaveletMRI(inner)
    physics.update(mask=torch.ones(16, 16))
    assert inner.mask.all()
    physics.set_noise_model(GaussianNoise(0.5))
    assert inner.noise_model.sigma == 0.5
    assert "physics.mask" in physics.clone().state_dict()


def test_several_sets_add_up():
    physics, _ = build("sets", (9, 12))
    x = torch.randn(2, 4, 9, 12, generator=torch.Generator().manual_seed(0))
    parts = [
        MultiCoilMRI(physics.mask, physics.coil_maps[:, s]).A(x[:, 2 * s : 2 * s + 2])
        for s in (0, 1)
    ]
    torch.testing.assert_close(physics.A(x), sum(parts))


@pytest.mark.parametrize("kind", ["single", "coils", "sets", "subclass", "real"])
@pytest.mark.parametrize("sampling", ["points", "columns", "rows"])
def test_problem_holds_the_normal_equations(kind, sampling):
    physics, channels = build(kind, (13, 20), sampling)
    x = 50 * torch.randn(
        2, channels, 13, 20, generator=torch.Generator().manual_seed(0)
    )
    problem = WaveletMRI(physics).encode(physics.A(x))
    # Without noise the truth solves them, whatever the units.
    torch.testing.assert_close(
        problem.equations.normal(problem.units.from_user(x)),
        problem.equations.adjoint,
        atol=1e-5,
        rtol=0,
    )
    ours, theirs = (
        v.flatten(1)
        for v in (
            problem.units.to_user(problem.equations.adjoint),
            physics.A_adjoint_A(x),
        )
    )
    assert (torch.cosine_similarity(ours, theirs) > 0.99999).all()


def test_spectrum_is_the_fourier_diagonal_of_the_normal_operator():
    physics = MultiCoilMRI(
        build("single", (6, 9))[0].mask[:1], biot_savart_maps(3, (6, 9))
    )
    waves = torch.fft.ifft2(torch.eye(54).view(54, 1, 6, 9), norm="ortho")
    expected = (
        to_complex(physics.A(to_channels(waves))).abs().square().flatten(1).sum(1)
    )
    problem = WaveletMRI(physics).encode(physics.A(torch.ones(1, 2, 6, 9)), sigma=0.1)
    torch.testing.assert_close(
        problem.equations.normal.spectrum.flatten(), expected, atol=1e-5, rtol=0
    )
