import pytest
import torch
from sigpy.mri.app import EspiritCalib

from deepinv_dgec.physics import biot_savart_maps, birdcage_maps, espirit_maps
from deepinv_dgec.tensors import fft2c


def ellipse(height, width):
    y, x = torch.linspace(-1, 1, height)[:, None], torch.linspace(-1, 1, width)
    return ((y / 0.8) ** 2 + (x / 0.8) ** 2 < 1).float()


def centre(kspace):
    row, column = (n // 2 - 10 for n in kspace.shape[1:])
    return kspace[:, row : row + 20, column : column + 20]


@pytest.mark.parametrize("size", [(72, 64), (65, 79)])
def test_agrees_with_sigpy_and_with_the_truth(size, device):
    truth, image = biot_savart_maps(4, size)[0], ellipse(*size)
    kspace = fft2c(truth * image)
    oracle, oracle_values = EspiritCalib(
        kspace.numpy(), 20, output_eigenvalue=True, show_pbar=False
    ).run()
    maps, values = (
        x[0].cpu() for x in espirit_maps(1e13 * centre(kspace).to(device), size)
    )
    inside = image > 0
    assert (maps.conj() * torch.tensor(oracle)).sum(0).abs()[inside].min() > 0.9999
    assert (maps.conj() * truth).sum(0).abs()[inside].min() > 0.995
    assert (values - torch.tensor(oracle_values).squeeze().real)[
        inside
    ].abs().max() < 0.005


@pytest.mark.parametrize("simulate", [biot_savart_maps, birdcage_maps])
def test_phase_of_the_image_is_smooth(simulate):
    image = ellipse(64, 64)
    coils = simulate(8, (64, 64))[0] * image
    combined = (espirit_maps(centre(fft2c(coils)), (64, 64))[0][0].conj() * coils).sum(
        0
    )
    for x in combined, combined.T:
        steps = x[1:] * x[:-1].conj()
        assert steps[steps != 0].angle().abs().max() < 0.15


def test_two_sets_span_a_wrapped_field_of_view():
    coils = biot_savart_maps(8, (64, 96))[0] * ellipse(64, 96)
    wrapped = coils[..., 16:80] + torch.cat(
        [coils[..., 80:], 0 * coils[..., :32], coils[..., :16]], -1
    )

    def unexplained(n_sets):
        maps, _ = espirit_maps(centre(fft2c(wrapped)), (64, 64), n_sets=n_sets)
        fitted = (maps * (maps.conj() * wrapped).sum(1, keepdim=True)).sum(0)
        return (wrapped - fitted).norm() / wrapped.norm()

    assert unexplained(2) < 0.02 < 0.06 < unexplained(1)


def test_refusals():
    with pytest.raises(ValueError, match="all zero"):
        espirit_maps(torch.zeros(2, 12, 12, dtype=torch.complex64), (32, 32))
    with pytest.raises(ValueError, match="n_sets=2"):
        espirit_maps(torch.ones(1, 12, 12, dtype=torch.complex64), (32, 32), n_sets=2)
