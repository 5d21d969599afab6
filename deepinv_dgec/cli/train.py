"""The ``dgec train`` command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from deepinv_dgec.cli.messages import plain_warnings
from deepinv_dgec.cli.options import Axes, Domain, Force, Variable
from deepinv_dgec.cli.shards import is_first, working_device


def train(
    folder: Annotated[
        Path,
        Argument(
            help="Images: npy, npz, NIfTI, DICOM, PNG, or raw scans, which may be undersampled."
        ),
    ],
    output: Annotated[Path, Argument(help="The .safetensors file to write.")],
    steps: Annotated[
        int | None,
        Option(
            help="Optimiser steps.", show_default="10000, or 2000 on undersampled scans"
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        Option(help="Patches per step, over all processes.", show_default="16"),
    ] = None,
    patch_size: Annotated[int, Option(help="Side of a patch, a multiple of 16.")] = 96,
    learning_rate: Annotated[
        float | None,
        Option(
            help="Peak learning rate.",
            show_default="2e-3, or 5e-5 when fine-tuning",
        ),
    ] = None,
    init: Annotated[
        str | None,
        Option(
            help="Weights to fine-tune: a file, or 'default' or 'large' for the packaged ones."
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
    workers: Annotated[
        int | None,
        Option(
            min=0,
            help="Processes that draw targets and masks.",
            show_default="0 on a CPU, up to 8 for a GPU",
        ),
    ] = None,
    denoiser: Annotated[
        Literal["default", "large", "white", "corr+corr", "genie", "dvdamp"],
        Option(help="The default or the large network, or one of the poster's DnCNNs."),
    ] = "default",
    levels: Annotated[
        int | None, Option(help="DnCNN: Haar levels of the noise.", show_default="4")
    ] = None,
    deviation: Annotated[
        list[float] | None,
        Option(help="Genie: a subband's deviation out of 255; repeat for each."),
    ] = None,
    depth: Annotated[
        int | None, Option(help="DnCNN: convolutions.", show_default="8")
    ] = None,
    width: Annotated[
        int | None, Option(help="DnCNN: channels.", show_default="32")
    ] = None,
    variable: Variable = None,
    axes: Axes = None,
    domain: Domain = None,
    force: Force = False,
) -> None:
    """Train or fine-tune the denoiser on a folder of images or raw scans. Rerun the command to resume it."""
    from deepinv_dgec import training

    options = dict(levels=levels, deviations=deviation, depth=depth, width=width)
    given: dict[str, Any] = {k: v for k, v in options.items() if v is not None}
    poster = None
    if denoiser not in ("default", "large"):
        poster = training.PosterDenoiser(denoiser, **given)
    elif given:
        raise ValueError(
            "--levels, --deviation, --depth and --width describe a DnCNN. Choose one with --denoiser."
        )
    with plain_warnings(folder):
        training.train(
            folder,
            output,
            denoiser=poster or denoiser,
            steps=steps,
            batch_size=batch_size,
            patch_size=patch_size,
            workers=workers,
            learning_rate=learning_rate,
            init=init,
            hold_out=hold_out or (),
            seed=seed,
            device=working_device(device),
            variable=variable,
            axes=axes,
            domain=domain,
            force=force,
        )
    if is_first():
        print(f"Wrote {output}")
