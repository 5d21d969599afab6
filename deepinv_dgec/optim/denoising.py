"""D-GEC's second stage: the denoiser."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from deepinv_dgec.models import CorrCorr
from deepinv_dgec.optim.gec import Estimate, Message
from deepinv_dgec.optim.probes import divergence, random_phases
from deepinv_dgec.physics.encoding import Encoding
from deepinv_dgec.tensors import power

ALPHA_RANGE = (0.02, 0.8)
#: The finite difference's step, in standard deviations of the input's error.
PROBE_STEP = 0.1


def turn(x: Tensor) -> Tensor:
    """Half a turn and a conjugation, which keep the power spectrum and the Haar subbands. Its own inverse."""
    return x.flip(-2, -1).conj_physical()


class DenoisingStage:
    r"""
    The stage :math:`\hat c_2 = \Psi f(\Psi^\top r_2)`, applied to each set of each image.

    In general :math:`\alpha_2` comes from one Monte-Carlo probe, evaluated in one batch with the plain call. A
    network that predicts its own squared error :math:`m` in these subbands needs no probe: the error of a
    posterior mean is orthogonal to :math:`r_2 - \hat c_2`, so :math:`\alpha_2 = m / (m + |r_2 - \hat c_2|^2)`.

    :param torch.nn.Module denoiser: a :class:`~deepinv_dgec.CorrCorr`, which is shown the message's draw, or any
        deepinv denoiser, which is told the overall standard deviation.
    :param deepinv_dgec.physics.Encoding encoding: the measurements.
    :param torch.Generator generator: source of the probe, which stays fixed.
    :param float strength: factor on the noise that the denoiser is told of.
    """

    def __init__(
        self,
        denoiser: nn.Module,
        encoding: Encoding,
        generator: torch.Generator,
        strength: float = 1.0,
    ) -> None:
        self.denoiser = denoiser
        self.encoding = encoding
        self.strength = strength
        self.probe: Tensor | None = None
        if not (
            isinstance(denoiser, CorrCorr)
            and denoiser.predicts_error(encoding.transform)
        ):
            self.probe = random_phases(encoding.occupancy, generator, encoding.real)
        self._filler: Tensor | None = None
        if encoding.support is not None:
            self._filler = random_phases(encoding.occupancy, generator, encoding.real)

    def __call__(self, message: Message, turned: bool = False) -> Estimate:
        """Denoise. If ``turned``, a network that predicts its error sees the image upside down."""
        assert message.draw is not None
        noisy, noise = self.encoding.synthesise(
            torch.stack([message.mean, message.draw])
        )
        if self.probe is None:
            noise = self._fill(noise, message.variance)
            return self._predicted(message, noisy, noise * self.strength, turned)
        return self._probed(message, noisy, noise * self.strength, self.probe)

    def _fill(self, noise: Tensor, variance: Tensor) -> Tensor:
        """Continue the draw past the support. Zeros would read as a low level, and specks would grow at its edge."""
        encoding = self.encoding
        if self._filler is None or encoding.support is None:
            return noise
        filler = self._filler * encoding.expand(variance.sqrt())
        outside = encoding.transform.synthesise(filler, encoding.img_size)
        return noise + (1 - encoding.support) * outside

    def _predicted(
        self, message: Message, noisy: Tensor, noise: Tensor, turned: bool
    ) -> Estimate:
        encoding, transform = self.encoding, self.encoding.transform
        if turned:
            noisy, noise = (turn(transform.pad(x)) for x in (noisy, noise))
        clean, error = self.denoiser(
            self._split(encoding.to_channels(noisy)),
            noise=self._split(encoding.to_channels(noise)),
            return_error=True,
        )
        clean = encoding.from_channels(clean).reshape(noisy.shape)
        if turned:
            height, width = encoding.img_size
            clean = turn(clean)[..., :height, :width]
            error = transform.pack([turn(b) for b in transform.subbands(error)])
        mean = self._coefficients(clean)
        error = error.reshape(mean.shape) * encoding.occupancy
        remaining = encoding.subband_mean(error)
        removed = encoding.subband_mean(power(mean - message.mean))
        alpha = remaining / (remaining + removed).clamp_min(1e-30)
        return Estimate(mean, alpha.clamp(*ALPHA_RANGE), error=error)

    def _probed(
        self, message: Message, noisy: Tensor, noise: Tensor, probe: Tensor
    ) -> Estimate:
        encoding = self.encoding
        step = encoding.synthesise(
            probe * encoding.expand(PROBE_STEP * message.variance.sqrt())
        )
        # Other denoisers need not be scale-equivariant, so they work in the user's units.
        inputs = torch.cat(
            [self._split(encoding.to_user(x)) for x in (noisy, noisy + step)]
        )
        draw = self._split(encoding.to_user(noise)).repeat(2, 1, 1, 1)
        if isinstance(self.denoiser, CorrCorr):
            outputs = self.denoiser(inputs, noise=draw)
        else:
            inside = encoding.filled.flatten().repeat(2)
            sigma = (draw.double().square().mean((1, 2, 3)) / inside).sqrt()
            outputs = self.denoiser(inputs, sigma.to(inputs.dtype))
        mean, moved = (
            self._coefficients(
                encoding.from_user(x.reshape(len(noisy), -1, *x.shape[2:]))
            )
            for x in outputs.chunk(2)
        )
        alpha = divergence(encoding.analyse(step), moved - mean, encoding)
        return Estimate(mean, alpha.clamp(*ALPHA_RANGE))

    def _split(self, x: Tensor) -> Tensor:
        """Make each set an image of its own."""
        return x.reshape(-1, 1 if self.encoding.real else 2, *x.shape[2:])

    def _coefficients(self, x: Tensor) -> Tensor:
        return self.encoding.analyse(self.encoding.project(x))
