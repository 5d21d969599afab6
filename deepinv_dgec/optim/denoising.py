"""D-GEC's second stage: the denoiser."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from deepinv_dgec.models import CorrCorr
from deepinv_dgec.optim.gec import Estimate, Message, divergence
from deepinv_dgec.physics.problem import Problem
from deepinv_dgec.tensors import power, root

ALPHA_RANGE = (0.02, 0.8)
#: The finite difference's step, in standard deviations of the input's error.
PROBE_STEP = 0.1
# A CPU denoises the components of a series in groups of at most this many pixels, which its cache holds.
_GROUP_PIXELS = 2**16


@dataclass(frozen=True, kw_only=True)
class DenoisedEstimate(Estimate):
    """The stage's output, with the images that it worked on."""

    #: :math:`\Psi^\top r_2`, and the draw of its error.
    noisy: Tensor
    draw: Tensor
    #: :math:`\Psi^\top \hat c_2`.
    image: Tensor


def predicts_error(denoiser: nn.Module, problem: Problem) -> bool:
    """Whether a denoiser predicts its own error in the problem's subbands."""
    transform = problem.subbands.transform
    return isinstance(denoiser, CorrCorr) and denoiser.predicts_error(transform)


def denoise(
    message: Message,
    problem: Problem,
    denoiser: nn.Module,
    strength: float | Tensor = 1.0,
    turned: bool = False,
) -> DenoisedEstimate:
    r"""
    Return :math:`\hat c_2 = \Psi f(\Psi^\top r_2)`, for each set of each image.

    In general :math:`\alpha_2` comes from one Monte-Carlo probe, evaluated in one batch with the plain call. A
    network that predicts its own squared error :math:`m` in these subbands needs no probe: the error of a
    posterior mean is orthogonal to :math:`r_2 - \hat c_2`, so :math:`\alpha_2 = m / (m + |r_2 - \hat c_2|^2)`.

    :param torch.nn.Module denoiser: a :class:`~deepinv_dgec.CorrCorr`, which is shown the message's draw, or any
        deepinv denoiser, which is told the overall standard deviation.
    :param float strength: factor on the noise that the denoiser is told of.
    :param bool turned: show the image upside down to a network that predicts its error.
    """
    assert message.draw is not None
    subbands = problem.subbands
    probe = problem.denoiser_probe
    if subbands.support is not None or not predicts_error(denoiser, problem):
        probe = probe * subbands.expand(root(message.variance))
        inputs = torch.stack([message.mean, message.draw, probe])
    else:
        inputs = torch.stack([message.mean, message.draw])
    images = subbands.transform.synthesise(inputs, subbands.img_size)
    noisy, draw = subbands.project(images[:2])
    seen = subbands.analyse(noisy) if subbands.partial else message.mean
    if not predicts_error(denoiser, problem):
        step = PROBE_STEP * subbands.project(images[2])
        image, moved = _probed(denoiser, problem, noisy, draw * strength, step)
        mean, step, moved = subbands.analyse(torch.stack([image, step, moved - image]))
        alpha = divergence(step, moved, subbands).clamp(*ALPHA_RANGE)
        return DenoisedEstimate(
            mean, alpha, seen=seen, noisy=noisy, draw=draw, image=image
        )

    shown = draw
    if subbands.support is not None:
        # The draw goes on past the support. Zeros would read as a low level, and specks would grow at its edge.
        shown = torch.lerp(images[2], draw, subbands.support)
    shown = shown * strength
    image, error = _predicted(denoiser, problem, noisy, shown, turned)
    mean = subbands.analyse(image)
    remaining, removed = subbands.mean(torch.stack([error, power(mean - seen)]))
    alpha = (remaining / (remaining + removed).clamp_min(1e-30)).clamp(*ALPHA_RANGE)
    return DenoisedEstimate(
        mean, alpha, error, seen=seen, noisy=noisy, draw=draw, image=image
    )


def turn(x: Tensor) -> Tensor:
    """Half a turn and a conjugation, which keep the power spectrum and the Haar subbands. Its own inverse."""
    return x.flip(-2, -1).conj_physical()


def _predicted(
    denoiser: nn.Module, problem: Problem, noisy: Tensor, draw: Tensor, turned: bool
) -> tuple[Tensor, Tensor]:
    """The clean image, and the squared error of its coefficients."""
    subbands, units = problem.subbands, problem.units
    pair = torch.cat([noisy, draw])
    if turned:
        pair = turn(subbands.transform.pad(pair))
    x, noise = _each_set(units.to_channels(pair), problem).chunk(2)
    if problem.basis is not None and x.is_cpu:
        step = max(1, _GROUP_PIXELS // x[0, 0].numel())
        groups = zip(x.split(step), noise.split(step), strict=True)
        outputs = [denoiser(x, noise=noise, return_error=True) for x, noise in groups]
        clean, error = map(torch.cat, zip(*outputs, strict=True))
    else:
        clean, error = denoiser(x, noise=noise, return_error=True)
    clean = units.from_channels(clean).view(-1, *pair.shape[1:])
    if turned:
        height, width = subbands.img_size
        clean, error = (
            turn(clean)[..., :height, :width],
            subbands.transform.turn(error),
        )
    return subbands.project(clean), error.view_as(
        subbands.occupancy
    ) * subbands.occupancy


def _probed(
    denoiser: nn.Module, problem: Problem, noisy: Tensor, draw: Tensor, step: Tensor
) -> tuple[Tensor, Tensor]:
    """The clean images of ``noisy`` and of ``noisy + step``."""
    subbands, units = problem.subbands, problem.units
    # Other denoisers need not be scale-equivariant, so they work in the user's units.
    first, second, noise = (
        _each_set(units.to_user(x), problem) for x in (noisy, noisy + step, draw)
    )
    inputs, noise = torch.cat([first, second]), noise.repeat(2, 1, 1, 1)
    if isinstance(denoiser, CorrCorr):
        outputs = denoiser(inputs, noise=noise)
    else:
        # The draw is zero outside the support, which must not dilute its level.
        pixels = subbands.occupancy.sum((2, 3)).flatten().clamp_min(1).repeat(2)
        energy = noise.double().square().mean(1).sum((1, 2))
        sigma = (energy / pixels).clamp_min(1e-300).sqrt()
        outputs = denoiser(inputs, sigma.to(inputs.dtype))
    plain, moved = (
        subbands.project(units.from_user(x.reshape(len(noisy), -1, *x.shape[2:])))
        for x in outputs.chunk(2)
    )
    return plain, moved


def _each_set(x: Tensor, problem: Problem) -> Tensor:
    """Make each set an image of its own."""
    return x.reshape(-1, 1 if problem.units.real else 2, *x.shape[2:])
