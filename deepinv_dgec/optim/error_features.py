"""The evidence of a finished run, as :class:`~deepinv_dgec.models.error_net.ErrorNet` reads it.

It comes from the solver's public state and the normal operator alone, and knows nothing of masks or coils.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from deepinv_dgec.models.subband_features import smooth_phase
from deepinv_dgec.optim.blind_spots import unseen_texture
from deepinv_dgec.optim.iteration import State, current_equations
from deepinv_dgec.physics.masks import kspace_radius
from deepinv_dgec.physics.problem import Problem
from deepinv_dgec.tensors import (
    box_mean,
    choose,
    per_image,
    power,
    to_channels,
    to_complex,
)

#: Spectra are averaged on this grid, which is fine along the axis in which the sampling varies most.
SPECTRAL_GRID = 6, 96
SPATIAL_GRID = 24, 24
#: The share of the denoiser's mean prediction that every pixel gets, so that even those outside the maps can err.
EVEN_SHARE = 0.03


@dataclass(frozen=True)
class Evidence:
    """What is known of the error of ``n`` images. Each set of maps counts as an image."""

    #: The mean of the denoiser's prediction of the squared error, ``[n,1,1]``, and that prediction over it, ``[n,H,W]``.
    unit: Tensor
    shape: Tensor
    #: The network's inputs, ``[n,C,*SPECTRAL_GRID]``, ``[n,C,*SPATIAL_GRID]`` and ``[n,C]``.
    spectral: Tensor
    spatial: Tensor
    overall: Tensor
    #: ``[n]``: whether the sampling varies most down the rows.
    transposed: Tensor


def pool_spectra(spectra: Tensor, transposed: Tensor) -> Tensor:
    """Bring ``[n,C,H,W]``, with the zero frequency first, onto the spectral grid."""
    spectra = torch.fft.fftshift(spectra, (-2, -1))
    down, across = (
        adaptive_avg_pool2d(spectra, grid)
        for grid in (SPECTRAL_GRID[::-1], SPECTRAL_GRID)
    )
    return choose(transposed, down.mT, across)


def pool_places(images: Tensor) -> Tensor:
    """Bring ``[n,C,H,W]`` onto the spatial grid."""
    return adaptive_avg_pool2d(images, SPATIAL_GRID)


def gather_evidence(problem: Problem, state: State) -> Evidence:
    """Describe each image of a run whose denoiser predicts its error."""
    assert state.round is not None and state.round.second.error is not None
    error = state.round.second.error
    subbands, normal, x = problem.subbands, problem.equations.normal, state.image
    variance = subbands.project(
        subbands.transform.spread(error, subbands.img_size)
    ).real
    unit = variance.mean((2, 3), keepdim=True) + 1e-20
    phase = to_complex(smooth_phase(to_channels(x.flatten(0, 1)[:, None]))).view_as(x)
    unseen = unseen_texture(problem, x, phase)
    traces = _traces(problem, state, phase)

    spectra = torch.fft.fft2(torch.cat([unseen[None], traces]), norm="ortho")
    lost, energies = power(spectra[0]), power(spectra[1:])
    # The signal's power at each frequency, and the share of it that the scan cannot see.
    signal = _smooth((_smooth(energies[0], 3) + 1e-20).log(), 9).exp()
    share = _smooth(lost, 3).clamp(max=2)
    seen = normal.spectrum.expand_as(share)
    noise = per_image(state.noise.variance)
    trusted = current_equations(state, problem).normal.spectrum
    predicted = subbands.spectrum(subbands.transform.subband_mean(error))
    # High powers of the share single out wide gaps, which the denoiser cannot bridge.
    powers = [signal * share**3, signal * share, predicted, noise * seen, *energies]
    ratios = [lost, 1e3 * share**3, seen, (trusted + 1e-3) / (seen + 1e-3)]
    spectral = torch.cat([torch.stack(powers) / unit, torch.stack(ratios)])
    roughness = [seen.diff(dim=axis).abs().sum((2, 3)).flatten() for axis in (2, 3)]
    transposed = roughness[0] > roughness[1]
    spectral = _log(pool_spectra(_each_set(spectral), transposed))
    radius = kspace_radius(*SPECTRAL_GRID).to(spectral).expand(len(spectral), 1, -1, -1)

    blind = torch.stack(
        [
            spectra[0] * signal.sqrt() * share,
            spectra[1] * share**1.5,
            spectra[1] * share**0.5,
        ]
    )
    blind = power(torch.fft.ifft2(blind, norm="ortho"))
    shape = variance / unit + EVEN_SHARE
    inside = subbands.project(torch.ones_like(x)).real
    spatial = torch.cat(
        [
            shape[None],
            blind / unit,
            power(traces) / unit,
            torch.stack([power(unseen), inside]),
        ]
    )

    overall = [
        noise / unit,
        shape.square().mean((2, 3), keepdim=True),
        subbands.filled[..., None],
        *map(
            per_image,
            (state.change, state.gap, state.effort, state.noise.factors.amax(1)),
        ),
        *(per_image(excess) / unit for excess in _unexplained(problem, state)),
    ]
    return Evidence(
        unit.flatten(0, 1),
        shape.flatten(0, 1),
        torch.cat([spectral, radius], 1),
        _log(pool_places(_each_set(spatial))),
        _log(_each_set(torch.stack(torch.broadcast_tensors(*overall)))).flatten(1),
        transposed,
    )


def _traces(problem: Problem, state: State, phase: Tensor) -> Tensor:
    """The image itself, and then others that tell of its error."""
    assert state.round is not None
    x, first, second = state.image, state.round.first, state.round.second
    previous, current = problem.subbands.synthesise(
        torch.stack([state.previous_mean, state.message.mean])
    )
    # The Onsager correction hides each sample's own influence from the message, so its residual is like that of
    # held-out samples.
    residuals = problem.equations.adjoint - problem.equations.normal(
        torch.stack([x, current])
    )
    return torch.stack(
        [
            x,
            x - phase.square() * x.conj(),
            second.image - second.noisy,
            second.image - first.images[:, 0],
            second.draw,
            first.images[:, 1],
            state.latest - state.average,
            current - previous,
            *residuals,
        ]
    )


def _unexplained(problem: Problem, state: State) -> tuple[Tensor, Tensor]:
    """``[B]``: the residual's energy per pixel, and the part of it beyond the noise, as from wrong maps."""
    if problem.samples is None:
        return (torch.zeros_like(state.change),) * 2
    noise, pixels = state.noise, state.image[0, 0].numel()
    misfit, _ = problem.samples.misfit(
        torch.stack([state.image] * 2), noise.variance, noise.factors
    )
    excess = (misfit - problem.samples.counts()).clamp_min(0)
    return misfit.sum(1) * noise.variance / pixels, excess.sum(
        1
    ) * noise.variance / pixels


def _smooth(spectra: Tensor, size: int) -> Tensor:
    return torch.fft.ifftshift(
        box_mean(torch.fft.fftshift(spectra, (2, 3)), size), (2, 3)
    )


def _each_set(features: Tensor) -> Tensor:
    """``[C,B,S,...]`` becomes ``[B*S,C,...]``."""
    return features.flatten(1, 2).transpose(0, 1)


def _log(x: Tensor) -> Tensor:
    return (x.float() + 1e-3).log()
