"""Linear combinations of coils that make their noise white."""

from __future__ import annotations

import math

import torch
from torch import Tensor


def sample_covariance(samples: Tensor) -> Tensor:
    r"""
    Second moments of zero-mean samples.

    :param torch.Tensor samples: complex ``[N, ...]``, coils first.
    :return: :math:`\mathbb{E}[ww^H]` as complex128 ``[N, N]``.
    """
    samples = samples.flatten(1).to(torch.complex128)
    return samples @ samples.mH / samples.shape[1]


def whitening_matrix(covariance: Tensor, ridge: float = 0.0) -> Tensor:
    r"""
    A matrix :math:`W` with :math:`W (C + \rho \bar\lambda I) W^H = I`.

    :param torch.Tensor covariance: Hermitian ``[N, N]`` matrix :math:`C`, with mean
        eigenvalue :math:`\bar\lambda`.
    :param float ridge: :math:`\rho`. It keeps quiet coils from being trusted too far,
        for errors in the coil maps are not shaped like thermal noise.
    :return: ``[M, N]``. Directions with no variance at all, such as a dead coil, are dropped.

    |sep|

    :Examples:

        >>> whitening_matrix(torch.diag(torch.tensor([0.0, 4.0, 16.0]))).abs()
        tensor([[0.0000, 0.5000, 0.0000],
                [0.0000, 0.0000, 0.2500]])
    """
    values, vectors = torch.linalg.eigh(covariance)
    values = values + ridge * values.mean()
    alive = values > 1e-7 * values[-1]
    return (vectors[:, alive] * values[alive].rsqrt()).mH


def mix_coils(matrix: Tensor, x: Tensor) -> Tensor:
    """Apply an ``[M, N]`` matrix to the coil axis of data or maps ``[..., N, H, W]``."""
    return (matrix.to(x) @ x.flatten(-2)).unflatten(-1, x.shape[-2:])


def noise_level(covariance: Tensor) -> float:
    """Standard deviation per real channel, as an rms over the coils."""
    return math.sqrt(max(float(covariance.diagonal().real.mean()), 0) / 2)


def principal_coils(samples: Tensor) -> tuple[Tensor, Tensor]:
    """The powers ``[N]`` and the columns ``[N, N]`` of uncorrelated coils, strongest first."""
    powers, combinations = torch.linalg.eigh(sample_covariance(samples))
    return powers.flip(0), combinations.flip(1)
