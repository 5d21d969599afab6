"""Train or fine-tune a denoiser on a folder of images."""

from __future__ import annotations

import copy
import os
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from deepinv_dgec.io.atomic import atomic_path
from deepinv_dgec.models import CorrCorr, DnCNN, save_weights
from deepinv_dgec.training.checkpoint import Checkpoint, digest
from deepinv_dgec.training.dataset import load_split
from deepinv_dgec.training.optimiser import Optimiser, mixed_precision
from deepinv_dgec.training.poster_task import PosterDenoiser, PosterTask
from deepinv_dgec.training.task import DefaultTask, Task

CHECKPOINT_SECONDS = 60


def train(
    folder: str | Path,
    output: str | Path,
    *,
    denoiser: PosterDenoiser | None = None,
    steps: int = 20000,
    batch_size: int = 8,
    learning_rate: float | None = None,
    init: str | Path | None = None,
    hold_out: Sequence[str] = (),
    seed: int = 0,
    device: str | torch.device | None = None,
    progress: bool = True,
    variable: str | None = None,
    axes: str | None = None,
    domain: str | None = None,
    force: bool = False,
) -> float:
    """
    Train the denoiser, and write weights that ``CorrCorr(pretrained=output)`` reads.

    A checkpoint is written beside ``output`` every minute. If the run is killed, the same call resumes it,
    provided that the images are the same.

    :param str, pathlib.Path folder: images as npy, npz, NIfTI, DICOM or PNG files, or fully sampled raw scans.
    :param str, pathlib.Path output: the ``.safetensors`` file to write. It must not exist.
    :param PosterDenoiser denoiser: one of the poster's DnCNNs, to train instead of the default network.
    :param int steps: number of optimiser steps.
    :param int batch_size: patches per step.
    :param float learning_rate: the peak rate: by default 2e-3, or 5e-4 when fine-tuning.
    :param str, pathlib.Path init: weights to fine-tune: a file, or ``"default"`` for those in this package.
    :param Sequence[str] hold_out: patterns of the validation files. By default a twentieth of the files.
    :param int seed: seed of the first weights and of the examples.
    :param str, torch.device device: by default a GPU, if there is one.
    :param bool progress: show a progress bar, on a terminal, the skipped files and the validation scores.
    :param str variable: the array that holds k-space, as for :func:`~deepinv_dgec.io.open_scan`.
    :param str axes: that array's axes.
    :param str domain: what that array holds. With any of these three, npy and npz files are raw scans too.
    :param bool force: read a raw file whose refusal names this option.
    :return: the mean gain over the noisy input on the validation files, in dB.
    """
    output = Path(output)
    if learning_rate is None:
        learning_rate = 2e-3 if init is None else 5e-4
    if steps < 1 or batch_size < 1 or not 0 < learning_rate < 1:
        raise ValueError(
            "Steps and batch size must be at least 1, and the learning rate between 0 and 1."
        )
    if denoiser and init == "default":
        raise ValueError(
            "The packaged weights are not a DnCNN's. Name a weight file, or train from the start."
        )
    if output.suffix != ".safetensors":
        raise ValueError(f"The output must end in .safetensors, got {output}.")
    _check_unused(output)
    device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    training, validation = load_split(
        Path(folder),
        hold_out,
        {"variable": variable, "axes": axes, "domain": domain, "force": force},
        tqdm.write if progress else None,
    )

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        backbone = denoiser.build() if denoiser else None
        network = CorrCorr(backbone, pretrained=init, device=device).backbone
    average = copy.deepcopy(network).requires_grad_(False)
    task: Task
    if denoiser:
        task = PosterTask(training, validation, denoiser)
    elif isinstance(network, DnCNN):
        raise ValueError(f"{init} holds a DnCNN. Name its kind as the denoiser.")
    else:
        task = DefaultTask(training, validation, average, pretrained=init is not None)
    optimiser = Optimiser(network)
    held = task.validation_batch().to(device)
    settings = {
        "steps": steps,
        "batch size": batch_size,
        "learning rate": learning_rate,
        "init": str(init),
        "seed": seed,
        "slices": [len(training), len(validation)],
    }
    if denoiser:
        settings["denoiser"] = repr(denoiser)
    contents = {
        "training images": digest(training),
        "validation images": digest(validation),
    }
    if init is not None:
        contents["initial weights"] = digest(network.state_dict().values())
    checkpoint = Checkpoint(
        output.with_suffix(".checkpoint"),
        settings,
        contents,
        network=network,
        average=average,
        optimiser=optimiser,
    )
    first = checkpoint.restore()
    checkpoint.save(first)

    def report(step: int) -> float:
        gain = _validate(task, average, held)
        if progress:
            tqdm.write(f"step {step} of {steps}: validation gain {gain:.2f} dB")
        return gain

    report(first)
    for step in tqdm(
        range(first, steps),
        initial=first,
        total=steps,
        disable=None if progress else True,
    ):
        examples = task.batch(step, batch_size, np.random.default_rng([seed, step]))
        with mixed_precision(device):
            loss, _ = task.loss(network, examples.to(device))
        # A short rise, a plateau, then a straight fall to zero.
        optimiser.step(
            loss, learning_rate * min((step + 1) / 50, 1, (1 - step / steps) / 0.7)
        )
        with torch.no_grad():
            for mean, weight in zip(
                average.parameters(), network.parameters(), strict=True
            ):
                mean.lerp_(weight, max(0.005, 10 / (step + 10)))
        if time.monotonic() - checkpoint.saved_at > CHECKPOINT_SECONDS:
            checkpoint.save(step + 1)
            report(step + 1)
    # If the weights cannot be written, repeating the call costs no steps.
    checkpoint.save(steps)
    _check_unused(output)
    with atomic_path(output) as path:
        save_weights(average, path)
    checkpoint.path.unlink()
    return report(steps)


def _check_unused(output: Path) -> None:
    if os.path.lexists(output):
        raise ValueError(
            f"{output} exists. Name a new file, so that trained weights are never lost."
        )


@torch.no_grad()
def _validate(task: Task, network: nn.Module, examples: Tensor) -> float:
    return float(
        torch.cat([task.loss(network, part)[1] for part in examples.split(8)]).mean()
    )
