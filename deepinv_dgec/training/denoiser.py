"""Train or fine-tune a denoiser on a folder of images or raw scans."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from tqdm import tqdm

from deepinv_dgec.io.atomic import atomic_path
from deepinv_dgec.models import CorrCorr, DnCNN, SubbandUNet, save_weights
from deepinv_dgec.models.weights import PACKAGED
from deepinv_dgec.training.checkpoint import Checkpoint, digest, read_checkpoint
from deepinv_dgec.training.dataset import load_split
from deepinv_dgec.training.loop import Best, optimise
from deepinv_dgec.training.optimiser import Optimiser
from deepinv_dgec.training.poster_task import PosterDenoiser, PosterTask
from deepinv_dgec.training.processes import joined
from deepinv_dgec.training.splitting import SplittingTask
from deepinv_dgec.training.task import DefaultTask

BATCH, PATCH = 16, 96
#: The steps and the peak learning rate for a new network, for fine-tuning, and for undersampled scans.
NEW, TUNING, SPLITTING = (10000, 2e-3), (10000, 5e-5), (2000, 5e-5)


def train(
    folder: str | Path,
    output: str | Path,
    *,
    denoiser: PosterDenoiser | str | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    patch_size: int = PATCH,
    learning_rate: float | None = None,
    init: str | Path | None = None,
    hold_out: Sequence[str] = (),
    seed: int = 0,
    device: str | torch.device | None = None,
    workers: int | None = None,
    progress: bool = True,
    variable: str | None = None,
    axes: str | None = None,
    domain: str | None = None,
    force: bool = False,
) -> float:
    """
    Train the denoiser, and write weights that ``CorrCorr(pretrained=output)`` reads.

    It learns from targets if the folder has images or fully sampled scans, and else from held-out samples of
    undersampled scans. It writes the weights that reconstruct the validation files best, which may be those that it
    started from. Under ``torchrun`` the processes share each batch.

    A checkpoint is written beside ``output`` every minute. If the run is killed, the same call resumes it,
    provided that the data is the same.

    :param str, pathlib.Path folder: images as npy, npz, NIfTI, DICOM or PNG files, or raw Cartesian scans.
    :param str, pathlib.Path output: the ``.safetensors`` file to write. It must not exist.
    :param PosterDenoiser, str denoiser: the network to train instead of the default one: ``"large"``, or one of
        the poster's DnCNNs.
    :param int steps: number of optimiser steps: by default 10000, or 2000 on undersampled scans.
    :param int batch_size: patches per step, over all processes: by default 16. Of undersampled scans,
        each process takes one frame.
    :param int patch_size: their side, a multiple of 16. The DnCNNs have their own.
    :param float learning_rate: the peak rate: by default 2e-3, or 5e-5 when fine-tuning.
    :param str, pathlib.Path init: weights to fine-tune: a file, or ``"default"`` or ``"large"`` for those in this
        package. Undersampled scans always fine-tune, by default the packaged weights.
    :param Sequence[str] hold_out: patterns of the validation files. By default a twentieth of the files.
    :param int seed: seed of the first weights and of the examples.
    :param str, torch.device device: by default a GPU, if there is one.
    :param int workers: further processes that draw targets and masks: by default none on a CPU, and up to 8 for a GPU.
    :param bool progress: show a progress bar, on a terminal, and say what is skipped, chosen and scored.
    :param str variable: the array that holds k-space, as for :func:`~deepinv_dgec.io.open_scan`.
    :param str axes: that array's axes.
    :param str domain: what that array holds. With any of these three, npy and npz files are always raw scans.
    :param bool force: read a raw file whose refusal names this option.
    :return: the written weights' mean gain on the validation files in dB: over zero filling, or for a DnCNN over
        the noisy input.
    """
    output, denoiser = Path(output), denoiser or "default"
    _check_options(output, denoiser, init, steps, batch_size, patch_size, learning_rate)
    device = _device(device)
    with joined(device) as team:
        tell = tqdm.write if progress and team.rank == 0 else lambda _: None
        layout = {"variable": variable, "axes": axes, "domain": domain, "force": force}
        training, validation = load_split(Path(folder), hold_out, layout, tell)
        if not training.targets and isinstance(denoiser, str):
            init = init or denoiser
        network = _network(denoiser, init, seed).to(device)

        path = output.with_suffix(".checkpoint")
        usual = SPLITTING if not training.targets else NEW if init is None else TUNING
        # A run keeps the values that it began with, should the defaults have changed since.
        recorded = read_checkpoint(path).get("settings", {})
        steps = steps or recorded.get("steps", usual[0])
        rate = learning_rate or recorded.get("learning rate", usual[1])
        batch_size = batch_size or recorded.get("batch size", BATCH)
        settings: dict[str, Any] = {
            "steps": steps,
            "batch size": batch_size,
            "learning rate": rate,
            "init": str(init),
            "seed": seed,
            "slices": [len(training), len(validation)],
        }
        if denoiser != "default":
            settings["denoiser"] = repr(denoiser)
        if patch_size != PATCH:
            settings["patch size"] = patch_size
        contents = {
            "training images": training.digest(),
            "validation images": validation.digest(),
        }
        if init is not None:
            contents["initial weights"] = digest(network.state_dict().values())

        count = math.ceil(batch_size / team.size)
        task: PosterTask | DefaultTask | SplittingTask
        if not training.targets:
            if not isinstance(network, SubbandUNet):
                raise ValueError(
                    "A DnCNN needs targets, but the scans are undersampled. Use images or full scans."
                )
            task = SplittingTask(training, validation, device)
        elif isinstance(denoiser, PosterDenoiser):
            task = PosterTask(training, validation, denoiser, count, device)
        else:
            task = DefaultTask(
                training,
                validation,
                steps=steps,
                count=count,
                patch=patch_size,
                pretrained=init is not None,
                seed=[seed, team.rank],
                workers=_workers(device) if workers is None else workers,
                device=device,
            )
        tell(
            f"{'training a new network' if init is None else f'fine-tuning {init}'} on {len(training)} slices of "
            f"{training}, {'as targets' if training.targets else 'by holding out some of their samples'}; "
            f"validating on {len(validation)} others"
        )
        best = optimise(
            task,
            Optimiser(network, rate),
            steps,
            score=task.score,
            checkpoint=Checkpoint(path, settings, contents),
            team=team,
            seed=seed,
            tell=tell,
            progress=progress,
        )
        if team.rank == 0:
            _check_unused(output)
            with atomic_path(output) as temporary:
                save_weights(best.network, temporary)
            path.unlink()
            tell(_verdict(best))
        return team.gather(float(best.score) if team.rank == 0 else 0)[0]


def _check_options(
    output: Path,
    denoiser: PosterDenoiser | str,
    init: str | Path | None,
    steps: int | None,
    batch_size: int | None,
    patch_size: int,
    learning_rate: float | None,
) -> None:
    if any(number is not None and number < 1 for number in (steps, batch_size)):
        raise ValueError("Steps and batch size must be at least 1.")
    if learning_rate is not None and not 0 < learning_rate < 1:
        raise ValueError(
            f"The learning rate must lie between 0 and 1, got {learning_rate}."
        )
    if patch_size % 16 or not 48 <= patch_size <= 512:
        raise ValueError(
            f"The patch size must be a multiple of 16 from 48 to 512, got {patch_size}."
        )
    if isinstance(denoiser, str) and denoiser not in PACKAGED:
        raise ValueError(
            f"denoiser must be 'default', 'large' or a PosterDenoiser, got {denoiser!r}."
        )
    if isinstance(denoiser, PosterDenoiser) and init in PACKAGED:
        raise ValueError(
            "The packaged weights are not a DnCNN's. Name a weight file, or train from the start."
        )
    if output.suffix != ".safetensors":
        raise ValueError(f"The output must end in .safetensors, got {output}.")
    _check_unused(output)


def _check_unused(output: Path) -> None:
    if os.path.lexists(output):
        raise ValueError(
            f"{output} exists. Name a new file, so that trained weights are never lost."
        )


def _device(name: str | torch.device | None) -> torch.device:
    """By default, this process's GPU if there is one."""
    device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda" and device.index is None:
        return torch.device(
            "cuda", int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
        )
    return device


def _workers(device: torch.device) -> int:
    cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return 0 if device.type == "cpu" else min(8, max(cores - 1, 0))


def _network(
    denoiser: PosterDenoiser | str, init: str | Path | None, seed: int
) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        backbone: nn.Module | None = None
        if isinstance(denoiser, PosterDenoiser):
            backbone = denoiser.build()
        elif denoiser != "default":
            backbone = SubbandUNet(**CorrCorr(pretrained=denoiser).backbone.config)  # type: ignore[arg-type]
        network = CorrCorr(backbone, pretrained=PACKAGED.get(init or "", init)).backbone
    if isinstance(network, DnCNN) and isinstance(denoiser, str):
        raise ValueError(f"{init} holds a DnCNN. Name its kind as the denoiser.")
    return network


def _verdict(best: Best) -> str:
    if best.step == 0:
        return "no step improved on the starting weights, so they are written unchanged"
    return f"kept the weights of step {best.step:.0f}, {best.score - best.first_score:.2f} dB above the starting ones"
