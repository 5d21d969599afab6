"""Gradients through the whole iteration."""

import deepinv
import pytest
import torch
from deepinv.physics import MRI, MultiCoilMRI

from deepinv_dgec import DGEC, CorrCorr
from deepinv_dgec.physics import MultiSetMRI, biot_savart_maps
from deepinv_dgec.wavelets import WaveletTransform


class Smooth(torch.nn.Module):
    """A small backbone without kinks, which predicts its error."""

    transform = WaveletTransform("haar", 2)

    def __init__(self):
        super().__init__()
        self.weight = torch.tensor(1.5, dtype=torch.float64)

    def posterior(self, pair):
        signal, noise = self.transform.analyse(pair).chunk(2, 1)
        variance = self.weight * noise.square().mean((1, 2, 3), keepdim=True)
        energy = signal.square().sum(1, keepdim=True)
        gain = energy / (energy + variance)
        return self.transform.synthesise(gain * signal), gain * variance


@pytest.mark.parametrize("coils, sigma", [(1, 0.05), (3, 0.05), (3, 0.002)])
def test_gradients_match_finite_differences(head, coils, sigma):
    generator = torch.Generator().manual_seed(0)
    mask = 0.1 + 0.9 * torch.rand(8, 8, generator=generator, dtype=torch.float64)
    maps = biot_savart_maps(coils, (8, 8)).to(torch.complex128)

    def physics(mask):
        return MRI(mask) if coils == 1 else MultiCoilMRI(mask, maps)

    y = physics(mask).A(head((8, 8)).double())
    y = y + 0.05 * torch.randn(y.shape, generator=generator, dtype=y.dtype)
    backbone = Smooth()
    # Four iterations include a change of the noise model, if sigma is too low.
    model = DGEC(
        CorrCorr(backbone),
        sigma=sigma,
        levels=2,
        max_iter=4,
        early_stop=False,
        unfold=True,
    ).double()

    def run(y, mask, weight):
        backbone.weight = weight
        return model(y, physics(mask))

    inputs = [t.clone().requires_grad_() for t in (y, mask, backbone.weight)]
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True)


@pytest.mark.parametrize("coils, sampling", [(1, "points"), (4, "lines")])
def test_gradients_reach_the_network_the_data_and_the_mask(scan, coils, sampling):
    x, y, physics = scan(coils, sampling, 2, size=(40, 36))
    if coils > 1:
        physics.coil_maps[..., :5] = 0
        y = physics(x)
    inputs = y.requires_grad_(), physics.mask.requires_grad_()
    model = DGEC(max_iter=5, unfold=True, trainable_params=["stepsize", "momentum"])
    (model(y, physics) - x).square().sum().backward()
    for tensor in (*inputs, *model.parameters()):
        assert tensor.grad.isfinite().all() and tensor.grad.any()
    assert not DGEC(max_iter=1)(y, physics).requires_grad


def test_deepinv_trainer_lowers_the_error(scan):
    x, y, physics = scan(size=(32, 32))
    model = DGEC(max_iter=3, unfold=True)

    def error():
        return float((model(y, physics) - x).detach().norm())

    before = error()
    deepinv.Trainer(
        model,
        physics,
        torch.optim.Adam(model.parameters(), 1e-4),
        torch.utils.data.DataLoader(deepinv.datasets.TensorDataset(x=x, y=y)),
        epochs=8,
        device="cpu",
        save_path=None,
        verbose=False,
        show_progress_bar=False,
    ).train()
    assert error() < 0.97 * before


@pytest.mark.parametrize("ordinary", [False, True])
def test_an_empty_set_of_maps_adds_no_gradient(scan, ordinary):
    _, y, physics = scan(4, size=(32, 32))
    maps, gradients = physics.coil_maps[:, None], []
    denoiser = deepinv.models.DnCNN(2, 2, 3, pretrained=None) if ordinary else None
    model = DGEC(denoiser, sigma=0.003, max_iter=3, unfold=True)
    # prepare() pads the maps like this, where only some slices wrap.
    for sets in maps, torch.cat([maps, 0 * maps], 1):
        image = model(y.requires_grad_(), MultiSetMRI(physics.mask, sets))
        loss = image[:, :2].square().sum()
        gradients.append(torch.autograd.grad(loss, [y, *model.parameters()]))
    assert all(gradient.isfinite().all() for gradient in gradients[1])
    one, two = (gradient[0].flatten() for gradient in gradients)
    assert torch.cosine_similarity(one, two, 0) > 0.9


def test_a_blank_image_with_a_first_guess_has_no_gradient(scan):
    x, y, physics = scan(4, size=(32, 32))
    y = torch.cat([y, 0 * y]).requires_grad_()
    model = DGEC(max_iter=2, unfold=True)
    model(y, physics, init=torch.cat([x, 0 * x])).square().sum().backward()
    assert y.grad[0].isfinite().all() and not y.grad[1].any()
