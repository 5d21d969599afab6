"""The evidence of a finished run, as :class:`~deepinv_dgec.models.error_net.ErrorNet` reads it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from deepinv_dgec.optim.blind_spots import smooth_phase, unseen_texture
from deepinv_dgec.optim.iteration import State
from deepinv_dgec.physics.masks import kspace_radius
from deepinv_dgec.physics.problem import Problem
from deepinv_dgec.tensors import box_mean, fft2c, ifft2c, power

#: Spectra are averaged over this many bands along the readout. Across it, each line counts.
BANDS = 8
#: Side of the blocks of pixels that are averaged.
BLOCK = 8


@dataclass(frozen=True)
class Evidence:
    """What is known of one image's error. Each set of maps is an entry of the first axis."""

    #: The denoiser's prediction of each pixel's squared error, ``[S,H,W]``, and its mean, ``[S,1,1]``.
    variance: Tensor
    unit: Tensor
    #: The network's inputs, ``[S,C,BANDS,lines]`` and ``[S,C,H/BLOCK,W/BLOCK]``.
    spectral: Tensor
    spatial: Tensor
    #: Whether the readout is the last axis.
    transposed: bool


def pool_bands(spectra: Tensor, transposed: bool) -> Tensor:
    """Bring ``[S,C,H,W]`` onto the grid of the spectral features."""
    spectra = spectra.mT if transposed else spectra
    return adaptive_avg_pool2d(spectra, (BANDS, spectra.shape[-1]))


def pool_blocks(images: Tensor) -> Tensor:
    """Bring ``[S,C,H,W]`` onto the grid of the spatial features."""
    height, width = (math.ceil(n / BLOCK) for n in images.shape[-2:])
    return adaptive_avg_pool2d(images, (height, width))


def gather_evidence(problem: Problem, state: State) -> list[Evidence]:
    """Describe each image of a run on the stock Cartesian physics."""
    subbands, x, last = problem.subbands, state.image, state.round.second
    phase = smooth_phase(x)
    unseen = unseen_texture(problem, x, phase)
    images = torch.cat(
        [
            torch.stack([x, phase, unseen], 1),
            torch.stack(
                [last.image - last.noisy, 2 * (state.latest - state.average)], 1
            ),
        ],
        1,
    )
    variance = subbands.transform.spread(last.error, subbands.img_size)
    variance = subbands.project(variance).real
    return [
        _describe(problem, state, i, variance[i], *own) for i, own in enumerate(images)
    ]


def _describe(
    problem: Problem,
    state: State,
    index: int,
    variance: Tensor,
    x: Tensor,
    phase: Tensor,
    unseen: Tensor,
    removed: Tensor,
    moved: Tensor,
) -> Evidence:
    transform, normal = problem.subbands.transform, problem.equations.normal
    sampled, error = (
        torch.fft.fftshift(normal.weights[index, 0] != 0),
        state.round.second.error[index],
    )
    unit = variance.mean((1, 2), keepdim=True) + 1e-20
    transposed = bool(
        (sampled != sampled.roll(1, 0)).sum() > (sampled != sampled.roll(1, 1)).sum()
    )

    def in_units(*energies: Tensor) -> Tensor:
        return torch.stack(energies, 1) / unit[:, None]

    kspace, unseen_kspace = fft2c(x), fft2c(unseen)
    # The signal's power at each frequency, and the share of it that the scan cannot see.
    signal = box_mean((box_mean(power(kspace), 3) + 1e-20).log(), 9).exp()
    share = box_mean(power(unseen_kspace), 3).clamp(max=2)
    # High powers of the share single out wide gaps, which the denoiser cannot bridge.
    spectra = in_units(
        signal * share**3,
        signal * share,
        power(kspace),
        power(fft2c(x - phase.square() * x.conj())),
        power(fft2c(removed)),
        power(fft2c(moved)),
        torch.fft.fftshift(
            problem.subbands.spectrum(transform.subband_mean(error)), (1, 2)
        ),
    )
    shares = torch.stack([power(unseen_kspace), 1e3 * share**3], 1)
    layout = torch.stack([sampled, kspace_radius(*sampled.shape).to(x.device)])
    constants = [
        problem.noise.variance[index] / unit,
        (variance / unit).square().mean((1, 2), keepdim=True),
        torch.full_like(unit, normal.n_coils),
    ]
    logs = _log(pool_bands(torch.cat([spectra, shares], 1), transposed))
    spectral = [
        logs,
        pool_bands(layout[None], transposed).expand(len(x), -1, -1, -1),
        _log(torch.stack(constants, 1)).expand(-1, -1, *logs.shape[2:]),
    ]
    places = in_units(
        variance,
        power(ifft2c(unseen_kspace * signal.sqrt() * share)),
        power(ifft2c(kspace * share**1.5)),
        power(ifft2c(kspace * share**0.5)),
        power(unseen) * unit,
        power(removed),
        power(moved),
        power(x),
    )
    return Evidence(
        variance, unit, torch.cat(spectral, 1), _log(pool_blocks(places)), transposed
    )


def _log(x: Tensor) -> Tensor:
    return (x + 1e-3).log()
