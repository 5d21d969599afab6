import numpy as np
import torch

from deepinv_dgec.physics.whitening import (
    mix_coils,
    sample_covariance,
    whitening_matrix,
)


def test_whitened_samples_are_white(rng, device):
    draw = {"dtype": torch.complex64, "generator": rng, "device": device}
    noise = mix_coils(torch.randn(4, 4, **draw), 1e-9 * torch.randn(4, 30, 40, **draw))
    white = mix_coils(whitening_matrix(sample_covariance(noise)), noise)
    np.testing.assert_allclose(np.cov(white.flatten(1).cpu()), np.eye(4), atol=0.01)


def test_ridge_is_relative_to_the_mean_variance():
    matrix = whitening_matrix(torch.diag(torch.tensor([0.0, 6.0])), ridge=1 / 3)
    torch.testing.assert_close(matrix.T @ matrix, torch.diag(torch.tensor([1, 1 / 7])))
