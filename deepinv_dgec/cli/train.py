"""The ``dgec train`` command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def train(
    folder: Annotated[
        Path, Argument(help="Images: npy, npz, NIfTI, DICOM, PNG or fastMRI files.")
    ],
    output: Annotated[Path, Argument(help="The .safetensors file to write.")],
    steps: Annotated[int, Option(help="Optimiser steps.")] = 20000,
    batch_size: Annotated[int, Option(help="Patches per step.")] = 8,
    learning_rate: Annotated[
        float | None,
        Option(help="Peak learning rate.", show_default="2e-3, or 5e-4 with --init"),
    ] = None,
    init: Annotated[
        str | None,
        Option(
            help="Weights to fine-tune: a file, or 'default' for the packaged ones."
        ),
    ] = None,
    hold_out: Annotated[
        list[str] | None,
        Option(
            help="Pattern of validation files; repeatable.",
            show_default="a twentieth of the files",
        ),
    ] = None,
    seed: Annotated[
        int, Option(min=0, help="Seed of the first weights and the examples.")
    ] = 0,
    device: Annotated[
        str | None,
        Option(help="cpu, cuda, cuda:1, ...", show_default="a GPU if present"),
    ] = None,
) -> None:
    """Train or fine-tune the denoiser on a folder of images. Rerun the command to resume it."""
    from deepinv_dgec import training

    training.train(
        folder,
        output,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        init=init,
        hold_out=hold_out or (),
        seed=seed,
        device=device,
    )
    print(f"Wrote {output}")
