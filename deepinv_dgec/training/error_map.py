"""Train the error map's network on reconstructions of simulated scans."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, smooth_l1_loss
from tqdm import trange

from deepinv_dgec.io.atomic import atomic_path
from deepinv_dgec.models import CorrCorr, load_weights, save_weights
from deepinv_dgec.models.error_net import ErrorNet, fingerprint
from deepinv_dgec.training.checkpoint import digest
from deepinv_dgec.training.dataset import load_split
from deepinv_dgec.training.error_scans import Examples, simulate
from deepinv_dgec.training.loop import optimise
from deepinv_dgec.training.optimiser import Optimiser

BATCH_SIZE = 32
LEARNING_RATE = 8e-3


def train_error_map(
    folder: str | Path,
    output: str | Path,
    *,
    weights: str | Path = "default",
    init: str | Path | None = None,
    scans: int = 5000,
    steps: int = 4000,
    hold_out: Sequence[str] = (),
) -> None:
    """
    Reconstruct simulated scans with a denoiser, and fit a :class:`~deepinv_dgec.optim.LearntErrorModel` to their errors.

    Each scan's result is kept in a folder beside ``output``, so the same call resumes a run that was killed.

    :param str, pathlib.Path folder: the images, as for :func:`~deepinv_dgec.training.train`.
    :param str, pathlib.Path output: the ``.safetensors`` file to write. Only an earlier output is replaced.
    :param str, pathlib.Path weights: the denoiser's, as :class:`~deepinv_dgec.CorrCorr` takes them.
    :param str, pathlib.Path init: an earlier output to start from, which takes fewer scans and steps.
    :param int scans: number of scans.
    :param int steps: number of optimiser steps.
    :param Sequence[str] hold_out: patterns of the files to leave out.
    """
    if Path(output).suffix != ".safetensors":
        raise ValueError(f"The output must end in .safetensors, got {output}.")
    _check_replaceable(Path(output))
    start = None
    if init is not None:
        load_weights(init, start := ErrorNet())
    images, _ = load_split(Path(folder), hold_out)
    if not images.targets:
        raise ValueError(
            f"{folder} holds undersampled scans, whose errors are unknown. Use images or full scans."
        )
    denoiser, results = CorrCorr(pretrained=weights), []
    # Scans of other images, or of another denoiser, are never taken for these.
    name = digest([fingerprint(denoiser), images.digest()])[:16]
    kept = Path(output).with_suffix(".scans") / name
    for seed in trange(scans, disable=None):
        if not (path := kept / f"{seed}.safetensors").exists():
            with atomic_path(path) as temporary:
                save_file(simulate(images, denoiser, seed), temporary)
        results.append({name: x.clone() for name, x in load_file(path).items()})
    network = fit([examples for examples in results if examples], steps, start)
    network.denoiser = fingerprint(denoiser)
    with atomic_path(output) as temporary:
        save_weights(network, temporary)


def _check_replaceable(output: Path) -> None:
    """An earlier output may be replaced, but no other weights."""
    if output.exists():
        try:
            load_weights(output, ErrorNet())
        except ValueError as error:
            raise ValueError(
                f"{output} exists, and holds no error map's network. Name a new file, so that trained weights are never lost."
            ) from error


class _Task:
    """Predict the errors of reconstructions that are all held in memory."""

    def __init__(self, data: Examples) -> None:
        self.data = data

    def batch(
        self, step: int, rng: np.random.Generator, average: nn.Module
    ) -> Examples:
        rows = rng.integers(len(self.data["map"]), size=BATCH_SIZE)
        flips = [dim for dim in (-2, -1) if rng.random() < 0.5]
        batch = {
            name: x[rows].flip(flips if x.ndim == 4 else [])
            for name, x in self.data.items()
        }
        if rng.random() < 0.5:
            batch |= {name: batch[name].mT for name in ("spatial", "map")}
        return batch

    def loss(self, network: nn.Module, batch: Examples) -> Tensor:
        """The cross-entropy of the error's two distributions, and the miss of its total."""
        spectrum, factor = network(
            batch["spectral"], batch["spatial"], batch["overall"]
        )
        total, true = (
            spectrum.logsumexp((1, 2, 3)),
            batch["spectrum"].sum((1, 2, 3)).log(),
        )
        loss = smooth_l1_loss(total, true, beta=0.5)
        for logs, true in (
            (spectrum, batch["spectrum"]),
            (batch["spatial"][:, :1] + factor, batch["map"]),
        ):
            shares = true.flatten(1) / true.sum((1, 2, 3))[:, None]
            loss = loss + cross_entropy(logs.flatten(1), shares)
        return loss


def fit(
    results: Sequence[Examples], steps: int, network: ErrorNet | None = None
) -> ErrorNet:
    """Train a network, by default a new one, on the results of :func:`~deepinv_dgec.training.error_scans.simulate`."""
    if not results:
        raise ValueError(
            "No scan got an error map. Simulate more, or check the weights."
        )
    data = {name: torch.cat([e[name] for e in results]) for name in results[0]}
    rate = LEARNING_RATE if network is None else LEARNING_RATE / 8
    if network is None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            network = ErrorNet()
        network.standardise_for(data["spectral"], data["spatial"], data["overall"])
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = Optimiser(network, rate, muon=False)
    network.load_state_dict(
        optimise(_Task(data), optimiser, steps).network.state_dict()
    )
    return network
