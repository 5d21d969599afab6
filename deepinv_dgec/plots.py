"""Figures of a reconstruction, and of the claim that D-GEC knows the error at its denoiser's input.

Each function returns a :class:`matplotlib.figure.Figure` that pyplot does not manage: write it with ``savefig``,
or leave it as the last line of a notebook cell. To draw into a pyplot window or a gallery, pass
``figure=plt.figure()``.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from deepinv_dgec.tensors import power, to_complex
from deepinv_dgec.wavelets import WaveletTransform

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from deepinv_dgec.optim import DGECState

_ORIENTATIONS = {
    "A": "approximation",
    "H": "horizontal",
    "V": "vertical",
    "D": "diagonal",
}
_QUANTILES = 400


def plot_recoveries(
    truth: Tensor | np.ndarray,
    recoveries: Mapping[str, Tensor | np.ndarray],
    *,
    index: int = 0,
    figure: Figure | None = None,
) -> Figure:
    """
    Show the truth and each recovery with its PSNR, above the errors of their magnitudes on one shared scale.

    |sep|

    :Examples:

    >>> import torch
    >>> from deepinv_dgec.plots import plot_recoveries
    >>> x = torch.ones(1, 2, 32, 32)
    >>> plot_recoveries(x, {"dim": 0.9 * x}).axes[1].get_title()
    'dim, 20.0 dB'

    :param truth: a real or complex image ``[H,W]``, or a deepinv batch ``[B,C,H,W]``.
    :param recoveries: images in either form, by name.
    :param int index: the image to take from a batch.
    :param matplotlib.figure.Figure figure: an empty figure to draw into.
    """
    target = _magnitude(truth, index)
    images = {name: _magnitude(x, index) for name, x in recoveries.items()}
    if not images or not target.any():
        raise ValueError("Pass a truth that is not blank, and at least one recovery.")
    for name, image in images.items():
        if image.shape != target.shape:
            raise ValueError(
                f"{name!r} has size {list(image.shape)}, but the truth has {list(target.shape)}."
            )
    peak = target.max()
    errors = {name: (x - target).abs() / peak for name, x in images.items()}
    # The median, so that one poor recovery does not black out the errors of all the others.
    top = np.median([np.quantile(error, 0.999) for error in errors.values()])
    aspect = min(max(target.shape[0] / target.shape[1], 0.5), 2)
    figure = _sized(figure, 2.6 * (len(images) + 1), 5.2 * aspect + 0.3)
    above, below = figure.subplots(2, len(images) + 1)

    white = np.quantile(target / peak, 0.999) or 1
    for axes, image in zip(above, [target, *images.values()], strict=True):
        axes.imshow((image / peak).numpy(), cmap="gray", vmin=0, vmax=white)
    above[0].set_title("truth")
    for i, (name, error) in enumerate(errors.items(), 1):
        psnr = -10 * error.square().mean().log10()
        above[i].set_title(f"{name}, {psnr:.1f} dB")
        shown = below[i].imshow(error.numpy(), cmap="inferno", vmin=0, vmax=top or 1)
    bar = below[0].inset_axes((0.85, 0.05, 0.06, 0.9))
    figure.colorbar(
        shown, bar, ticklocation="left", extend="max", label="error / peak of the truth"
    )
    for axes in (*above, *below):
        axes.set_axis_off()
    return figure


def subband_deviations(
    truth: Tensor, states: Sequence[DGECState], *, index: int = 0, wavelet: str = "haar"
) -> tuple[Tensor, Tensor]:
    r"""
    Return the predicted and the true deviation of the denoiser's input error, each ``[iterations,n_subbands]``.

    Both are :math:`\sqrt{\mathbb{E}|\cdot|^2}` over the coil maps' support, in the data's units. The arguments
    are those of :func:`plot_deviations`.
    """
    if not states:
        raise ValueError(
            "There are no states. Collect them with DGEC(callback=states.append)."
        )
    predicted, true = [], []
    for state in states:
        transform, error, inside = _input_error(truth, state, index, wavelet)
        energy = transform.subband_mean(power(transform.analyse(error)))
        true.append(energy / inside.double().mean())
        predicted.append(_predicted_variance(state, index))
    return torch.stack(predicted).sqrt(), torch.stack(true).sqrt()


def plot_deviations(
    truth: Tensor,
    states: Sequence[DGECState],
    *,
    index: int = 0,
    wavelet: str = "haar",
    figure: Figure | None = None,
) -> Figure:
    """
    Plot the predicted and the true deviation of the denoiser's input error, per subband, against iteration.

    :param torch.Tensor truth: the true images, ``[B,2,H,W]``. Of several sets of maps, the first is shown.
    :param states: what ``DGEC(callback=states.append)`` collected in one run.
    :param int index: the image to take from the batch.
    :param str wavelet: the wavelet of the run.
    :param matplotlib.figure.Figure figure: an empty figure to draw into.
    """
    predicted, true = subband_deviations(truth, states, index=index, wavelet=wavelet)
    transform = WaveletTransform(wavelet, true.shape[1] // 3)
    iterations = [state.iteration for state in states]
    figure = _sized(figure, 2.6 * transform.levels + 0.6, 3.4)
    panels = figure.subplots(1, transform.levels, sharey=True, squeeze=False)[0]
    for band, name in enumerate(transform.subband_names()):
        axes = panels[max(band - 1, 0) // 3]
        colour = f"C{list(_ORIENTATIONS).index(name[0])}"
        label = _ORIENTATIONS[name[0]]
        axes.semilogy(iterations, predicted[:, band], color=colour, label=label)
        axes.semilogy(iterations, true[:, band], "o", color=colour, markersize=3)
        axes.set(title=f"level {name[1:]}", xlabel="iteration")
        axes.locator_params("x", integer=True, nbins=5)
    panels[0].set_ylabel("deviation of the input's error")
    panels[0].legend(fontsize="small")
    figure.suptitle("predicted (lines) and true (dots)")
    return figure


def plot_qq(
    truth: Tensor,
    state: DGECState,
    *,
    index: int = 0,
    wavelet: str = "haar",
    figure: Figure | None = None,
) -> Figure:
    """
    Plot each subband's quantiles of the denoiser's input error against those of a standard normal.

    The real and imaginary parts are pooled and divided by their *predicted* deviation. So a straight line shows
    that the error is Gaussian, and a slope of one that its variance is known.

    :param torch.Tensor truth: the true images, ``[B,2,H,W]``. Of several sets of maps, the first is shown.
    :param deepinv_dgec.optim.DGECState state: one iteration, from ``DGEC(callback=...)``.
    :param int index: the image to take from the batch.
    :param str wavelet: the wavelet of the run.
    :param matplotlib.figure.Figure figure: an empty figure to draw into.
    """
    transform, error, inside = _input_error(truth, state, index, wavelet)
    variances = _predicted_variance(state, index)
    figure = _sized(figure, 1.9 * (transform.levels + 1), 5.9)
    grid = figure.add_gridspec(3, transform.levels + 1)
    for band, (name, subband) in enumerate(
        zip(transform.subband_names(), transform.decompose(error), strict=True)
    ):
        # A coefficient on the support's edge holds only a part of the variance.
        block = len(inside) // len(subband)
        whole = inside.unfold(0, block, block).unfold(1, block, block).flatten(2).all(2)
        values = subband[whole]
        parts = torch.view_as_real(values) * 2**0.5 if values.is_complex() else values
        ordered = parts.flatten().sort().values / variances[band].sqrt()
        ranks = torch.arange(len(ordered))[:: len(ordered) // _QUANTILES + 1]
        normal = torch.special.ndtri((ranks + 0.5) / len(ordered))

        axes = figure.add_subplot(grid[max(band - 1, 0) % 3, (band + 2) // 3])
        axes.plot(normal, ordered[ranks], ".", markersize=2)
        axes.axline((0, 0), slope=1, color="black", linewidth=0.6)
        axes.set(title=name, xlim=(-4, 4), ylim=(-4, 4), aspect="equal")
    figure.suptitle(f"iteration {state.iteration}")
    figure.supxlabel("quantile of a standard normal")
    figure.supylabel("error / predicted deviation")
    return figure


def _sized(figure: Figure | None, width: float, height: float) -> Figure:
    from matplotlib.figure import Figure

    figure = Figure() if figure is None else figure
    figure.set_size_inches(width, height)
    figure.set_layout_engine("constrained")
    return figure


def _pick(batch: Tensor, index: int) -> Tensor:
    if not -len(batch) <= index < len(batch):
        raise ValueError(f"index is {index}, but the batch has {len(batch)} image(s).")
    x = batch[index].detach().cpu()
    # Double precision keeps the squares of any units in range.
    return x.to(torch.promote_types(x.dtype, torch.float64))


def _magnitude(image: Tensor | np.ndarray, index: int) -> Tensor:
    x = image if isinstance(image, Tensor) else torch.from_numpy(np.array(image))
    if x.ndim not in (2, 4) or not x.isfinite().all():
        raise ValueError(
            f"Images must be finite and of shape [H,W] or [B,C,H,W], got shape {list(x.shape)}."
        )
    channels = _pick(x, index) if x.ndim == 4 else _pick(x[None, None], 0)
    return power(channels).sum(0).sqrt()


def _predicted_variance(state: DGECState, index: int) -> Tensor:
    return _pick(state.variance, index).reshape(-1, state.variance.shape[-1])[0]


def _input_error(
    truth: Tensor, state: DGECState, index: int, wavelet: str
) -> tuple[WaveletTransform, Tensor, Tensor]:
    """The run's transform, and the error and the support of one image, both padded."""
    if truth.shape != state.denoiser_input.shape:
        raise ValueError(
            f"truth has shape {list(truth.shape)}, but the run's images have {list(state.denoiser_input.shape)}."
        )
    transform = WaveletTransform(wavelet, state.variance.shape[-1] // 3)
    error = _pick(state.denoiser_input, index) - _pick(truth, index)
    error = error[0] if len(error) % 2 else to_complex(error[None])[0, 0]
    # The noise draw is zero exactly where no coil sees the image.
    inside = (_pick(state.noise, index)[:2] != 0).any(0)
    return transform, transform.pad(error * inside), transform.pad(inside)
