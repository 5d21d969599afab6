from functools import partial

import pytest
import torch
from deepinv.physics import MRI, MultiCoilMRI

from deepinv_dgec import CorrCorr, WaveletMRI
from deepinv_dgec.optim.denoising import denoise
from deepinv_dgec.optim.gec import Message
from deepinv_dgec.optim.linear import solve_linear
from deepinv_dgec.physics import biot_savart_maps
from deepinv_dgec.tensors import to_channels, to_complex
from deepinv_dgec.wavelets import WaveletTransform

SIGMA = 0.3
VARIANCE = torch.tensor([[[2.0, 1.0, 0.5, 0.7, 0.2, 0.3, 0.1]]])


def seeded(seed):
    return torch.Generator().manual_seed(seed)


@pytest.fixture(params=[(1, "haar"), (3, "haar"), (3, "db2")])
def dense(request):
    """A 12 by 16 problem, and its linear stage from explicit matrices, in the user's units."""
    coils, wavelet = request.param
    mask = (torch.rand(12, 16, generator=seeded(0)) < 0.4).float()
    inner = (
        MRI(mask)
        if coils == 1
        else MultiCoilMRI(mask, 2 * biot_savart_maps(coils, (12, 16)))
    )
    physics = WaveletMRI(inner, wavelet, levels=2)
    y = physics.A(torch.randn(1, 2, 12, 16, generator=seeded(1)))
    r = torch.randn(1, 1, 12, 16, dtype=torch.complex64, generator=seeded(2))

    units = to_channels(torch.eye(192, dtype=torch.complex64).view(192, 1, 12, 16))
    B = to_complex(physics.A(units)).flatten(1).T
    gamma_w, gamma = (
        1 / (2 * SIGMA**2),
        physics.transform.expand(1 / VARIANCE, (12, 16)).flatten(),
    )
    covariance = torch.linalg.inv(gamma_w * B.mH @ B + gamma.diag())
    mean = covariance @ (gamma_w * B.mH @ to_complex(y).flatten() + gamma * r.flatten())

    scale = physics.encode(y, SIGMA).units.scale
    message = Message(r / scale, VARIANCE / scale**2)
    alpha = physics.transform.subband_mean(
        (covariance.diag().real * gamma).view(12, 16)
    )
    return partial(physics.encode, y, SIGMA), message, mean, alpha


def test_linear_stage_solves_the_dense_system(dense):
    encode, message, mean, _ = dense
    problem, start = encode(), None
    # Short solves add up, since each starts from the last.
    for _ in range(12):
        estimate = solve_linear(message, problem, problem.equations, start, 3)
        start = estimate.corrections
    found = estimate.mean.flatten() * problem.units.scale
    assert (found - mean).norm() < 1e-5 * mean.norm()


def test_twin_gives_the_dense_jacobian_and_error(dense):
    encode, message, _, alpha = dense
    problems = [encode(seed=2 * seed) for seed in range(120)]
    estimates = [solve_linear(message, p, p.equations, None, 10) for p in problems]
    measured = torch.stack([e.alpha for e in estimates]).mean(0)
    torch.testing.assert_close(measured.flatten(), alpha, atol=0.03, rtol=0)
    error = torch.stack(
        [problems[0].subbands.mean(e.twin[1].abs().square()) for e in estimates]
    ).mean(0)
    torch.testing.assert_close(error, alpha * message.variance, atol=0, rtol=0.15)


def test_one_probe_gives_every_subbands_divergence():
    problem = WaveletMRI(MRI(img_size=(32, 32)), levels=2).encode(
        torch.ones(1, 2, 32, 32), SIGMA
    )
    gains, transform, calls = (
        torch.linspace(0.1, 0.7, 7),
        problem.subbands.transform,
        [],
    )

    class Shrink(torch.nn.Module):
        def forward(self, pair):
            calls.append(pair)
            return transform.synthesise(
                transform.expand(gains, (32, 32)) * transform.analyse(pair[:, :2])
            )

    r, draw = torch.randn(2, 1, 1, 32, 32, dtype=torch.complex64, generator=seeded(0))
    estimate = denoise(Message(r, VARIANCE, draw), problem, CorrCorr(Shrink()))

    torch.testing.assert_close(estimate.alpha.flatten(), gains, atol=1e-4, rtol=0)
    ((plain, probed),) = calls
    assert torch.equal(plain[2:], probed[2:])


@pytest.mark.parametrize("size", [(32, 48), (27, 41)])
def test_turned_view_is_undone(size):
    class Pointwise(torch.nn.Module):
        """Has no sense of direction, so that both views must give one answer."""

        transform = WaveletTransform("haar", 2)

        def posterior(self, pair):
            self.seen = pair
            energy = self.transform.analyse(pair[:, 2:]).square().sum(1, keepdim=True)
            return pair[:, :2].tanh(), energy

    physics = WaveletMRI(MRI(img_size=size), levels=2)
    problem, network = physics.encode(torch.ones(1, 2, *size), SIGMA), Pointwise()
    x, e = torch.randn(2, 1, 1, *size, dtype=torch.complex64, generator=seeded(0))
    message = Message(
        problem.subbands.analyse(x), VARIANCE, problem.subbands.analyse(e)
    )
    stage = partial(denoise, problem=problem, denoiser=CorrCorr(network))
    plain, turned = stage(message), stage(message, turned=True)

    torch.testing.assert_close(
        to_complex(network.seen)[0, 0, -1, -1], x[0, 0, 0, 0].conj()
    )
    torch.testing.assert_close(turned.mean, plain.mean)
    torch.testing.assert_close(turned.error, plain.error)
