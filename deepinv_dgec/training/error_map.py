"""Train the error map's network on reconstructions of simulated scans."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import cross_entropy, smooth_l1_loss
from tqdm import trange

from deepinv_dgec.io.atomic import atomic_path
from deepinv_dgec.models import save_weights
from deepinv_dgec.models.error_net import ErrorNet
from deepinv_dgec.optim import error
from deepinv_dgec.optim.batch import Batch
from deepinv_dgec.optim.error_features import gather_evidence, pool_bands, pool_blocks
from deepinv_dgec.physics import Problem, WaveletMRI
from deepinv_dgec.tensors import fft2c, power
from deepinv_dgec.training.dataset import load_split
from deepinv_dgec.training.rollouts import FastCorrCorr
from deepinv_dgec.training.scans import draw_scan
from deepinv_dgec.training.targets import draw_target

#: The features and the true squared error, on the grid of the frequencies and on that of the places.
Examples = dict[str, Tensor]

#: The sides of the scans, and how often each is drawn.
SIZES = {128: 0.08, 192: 0.22, 256: 0.5, 320: 0.2}
IDEAL_SHARE = 0.6
BATCH_SIZE = 16
LEARNING_RATE = 1e-2


def train_error_map(
    folder: str | Path,
    output: str | Path,
    *,
    scans: int = 3000,
    steps: int = 5000,
    hold_out: Sequence[str] = (),
) -> None:
    """
    Reconstruct simulated scans with the packaged denoiser, and fit the network to their true errors.

    Each scan's result is kept in a folder beside ``output``, so the same call resumes a run that was killed.

    :param str, pathlib.Path folder: the images, as for :func:`~deepinv_dgec.training.train`.
    :param str, pathlib.Path output: the ``.safetensors`` file to write.
    :param int scans: number of scans.
    :param int steps: number of optimiser steps.
    :param Sequence[str] hold_out: patterns of the files to leave out.
    """
    images, _ = load_split(Path(folder), hold_out)
    denoiser, results = FastCorrCorr(), []
    for seed in trange(scans, disable=None):
        path = Path(output).with_suffix(".scans") / f"{seed}.safetensors"
        if not path.exists():
            with atomic_path(path) as temporary:
                save_file(simulate(images, denoiser, seed), temporary)
        results.append({name: x.clone() for name, x in load_file(path).items()})
    network = fit([examples for examples in results if examples], steps)
    with atomic_path(output) as temporary:
        save_weights(network, temporary)


def _draw_problem(
    images: Sequence[Tensor], rng: np.random.Generator, gap: bool
) -> tuple[Tensor, Problem]:
    """A scan that would get a map. Lines with several coils are the hardest, so they are drawn more often."""
    ideal = rng.random() < IDEAL_SHARE
    size = int(rng.choice(list(SIZES), p=list(SIZES.values())))
    target = draw_target(images[int(rng.integers(len(images)))], size, rng, ideal=ideal)
    while True:
        x, y, physics, sigma = draw_scan(target, rng, ideal, gap)
        problem = WaveletMRI(physics).encode(y, sigma, seed=int(rng.integers(2**31)))
        if not any(problem.equations.normal.doubts()):
            return problem.units.from_user(x), problem


@torch.no_grad()
def simulate(images: Sequence[Tensor], denoiser: FastCorrCorr, seed: int) -> Examples:
    """Reconstruct one scan, at times with other settings than the defaults. A run that diverged gives nothing."""
    rng = np.random.default_rng(seed)
    # Wide gaps are rare in random masks, but they make the largest errors.
    truth, problem = _draw_problem(images, rng, gap=seed % 4 == 0)
    strength = rng.uniform(error.MIN_STRENGTH, 1.6) if rng.random() < 0.08 else 1
    batch, early_stop = Batch.start(problem), rng.random() < 0.9
    for _ in range(20 if early_stop else 1 + seed % 30):
        batch = batch.advance(denoiser, strength=strength, early_stop=early_stop)
    (part,) = batch
    if part.state.restarts:
        return {}
    (evidence,) = gather_evidence(problem, part.state)
    difference = (part.state.image - truth)[0] / evidence.unit.sqrt()
    examples = {
        "spectral": evidence.spectral,
        "spectrum": pool_bands(power(fft2c(difference))[:, None], evidence.transposed),
        "spatial": evidence.spatial,
        "map": pool_blocks(power(difference)[:, None]),
    }
    # A second set that holds next to nothing would only add noise to the loss.
    kept = evidence.unit.flatten() > 1e-2 * evidence.unit.max()
    return {name: x[kept].contiguous() for name, x in examples.items()}


def _loss(network: ErrorNet, batch: Examples) -> Tensor:
    """The cross-entropy of the error's two distributions, and the miss of its total."""
    spectrum, factor = network(batch["spectral"], batch["spatial"])
    totals = spectrum.logsumexp((1, 2, 3)), batch["spectrum"].sum((1, 2, 3)).log()
    loss = 0.3 * smooth_l1_loss(*totals, beta=0.5)
    for logs, true in (
        (spectrum, batch["spectrum"]),
        (batch["spatial"][:, :1] + factor, batch["map"]),
    ):
        shares = true.flatten(1) / true.sum((1, 2, 3))[:, None]
        loss = loss + cross_entropy(logs.flatten(1), shares)
    return loss


def fit(results: Sequence[Examples], steps: int) -> ErrorNet:
    """Train a new network on the results of :func:`simulate`."""
    by_size = defaultdict(list)
    for examples in results:
        by_size[examples["map"].shape[2:]].append(examples)
    groups = [
        {name: torch.cat([e[name] for e in group]) for name in group[0]}
        for group in by_size.values()
    ]
    counts = np.array([len(group["map"]) for group in groups])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = ErrorNet().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    for name, head in ("spectral", network.spectral), ("spatial", network.spatial):
        values = torch.cat([g[name].transpose(0, 1).flatten(1) for g in groups], 1)
        head.mean[:, 0, 0], head.deviation[:, 0, 0] = (
            values.mean(1),
            values.std(1) + 1e-3,
        )

    optimiser = torch.optim.AdamW(
        network.parameters(), betas=(0.9, 0.99), weight_decay=0.05, fused=True
    )
    rng = np.random.default_rng(0)
    for step in trange(steps, disable=None):
        chosen = rng.choice(len(groups), p=counts / counts.sum())
        rows = rng.integers(counts[chosen], size=BATCH_SIZE)
        flips = [dim for dim in (-2, -1) if rng.random() < 0.5]
        batch = {name: x[rows].flip(flips) for name, x in groups[chosen].items()}
        if rng.random() < 0.5:
            batch |= {name: batch[name].mT for name in ("spatial", "map")}
        optimiser.zero_grad()
        _loss(network, batch).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(
            (step + 1) / 50, 1 - step / steps
        )
        optimiser.step()
    return network
