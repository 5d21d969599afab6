import pytest
import torch

from deepinv_dgec.physics import SubbandNoise


@pytest.mark.parametrize("wavelet", ["haar", "db2"])
def test_covariance(wavelet):
    sigma = torch.tensor([[0.2, 1.0, 0.5, 0.0, 0.3, 0.8, 0.1]])
    noise = SubbandNoise(sigma, wavelet, levels=2, rng=torch.Generator().manual_seed(0))
    draws = noise(torch.zeros(20000, 1, 8, 8)).flatten(1)
    basis = noise.transform.synthesise(torch.eye(64).view(64, 8, 8)).flatten(1)
    variances = noise.transform.expand(sigma[0] ** 2, (8, 8)).flatten()
    torch.testing.assert_close(
        draws.T.cov(), basis.T @ variances.diag() @ basis, atol=0.02, rtol=0
    )


def test_seed_and_sigma_per_image():
    noise = SubbandNoise(rng=torch.Generator())
    x = torch.zeros(2, 2, 50, 70)
    first = noise(x, sigma=torch.tensor([1.0, 3.0]), seed=4)
    assert torch.equal(first, noise(x, seed=4))
    assert first.std((1, 2, 3)).tolist() == pytest.approx([1, 3], rel=0.03)


@pytest.mark.parametrize("sigma", [torch.ones(2, 5), torch.ones(3), -1.0, float("nan")])
def test_bad_sigma(sigma):
    with pytest.raises(ValueError, match="sigma"):
        SubbandNoise(sigma)(torch.zeros(2, 2, 16, 16))
