"""``dgec reconstruct``: its options, and its loop over files."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from deepinv_dgec.cli.messages import USER_ERRORS, complain, say


def _option(help: str, metavar: str, **checks: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, **checks)


def reconstruct(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT",
            help="Raw k-space (fastMRI or ISMRMRD .h5, Siemens .dat, BART .cfl, .mat, "
            ".npy, .npz), or a folder of such files.",
        ),
    ],
    output: Annotated[
        Path,
        typer.Argument(
            metavar="OUTPUT",
            help="The image (complex .npy or .cfl; magnitude .nii, .nii.gz, .h5 or .png), "
            "or a folder.",
        ),
    ],
    slices: Annotated[
        str | None,
        _option("Only these slices, counted from 0: 7, 0:10:2 or 1,4,9.", "LIST"),
    ] = None,
    strength: Annotated[
        float, _option("Below 1 smooths less, above 1 more.", "FACTOR")
    ] = 1.0,
    undersample: Annotated[
        float | None,
        _option(
            "Drop lines of a fully sampled scan to this acceleration, and print the scores.",
            "FACTOR",
            min=1,
        ),
    ] = None,
    report: Annotated[
        Path | None, _option("Save what was read and estimated, as JSON.", "PATH")
    ] = None,
    error_map: Annotated[
        Path | None,
        _option("Save the predicted rms error per pixel, as an image.", "PATH"),
    ] = None,
    mask: Annotated[
        Path | None,
        _option("The sampling mask. By default, where k-space is not 0.", "FILE"),
    ] = None,
    maps: Annotated[
        Path | None, _option("Coil maps. By default, estimated.", "FILE")
    ] = None,
    sigma: Annotated[
        float | None,
        _option(
            "Noise level per real channel. By default, from the noise scan or estimated.",
            "LEVEL",
            min=0,
        ),
    ] = None,
    variable: Annotated[
        str | None,
        _option("The array that holds k-space, in a file with several.", "NAME"),
    ] = None,
    axes: Annotated[
        str | None,
        _option(
            "The array's axes, such as xyc. x, y, z: k-space; c: coils; s: slices; t: echoes "
            "or repetitions; a: averages; r: real and imaginary.",
            "LETTERS",
        ),
    ] = None,
    domain: Annotated[
        Literal["kspace", "corner", "image"] | None,
        typer.Option(
            help="Centred k-space, k-space with DC in the corner, or coil images."
        ),
    ] = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Read a file that was refused, where the refusal names this option.",
        ),
    ] = False,
    weights: Annotated[
        Path | None, _option("Denoiser weights from 'dgec train'.", "FILE")
    ] = None,
    device: Annotated[
        str | None,
        _option("cpu, cuda, cuda:1, ... By default, a GPU if there is one.", "NAME"),
    ] = None,
    format: Annotated[
        Literal["nii.gz", "nii", "npy", "cfl", "h5", "png"],
        typer.Option(help="The images' format, when OUTPUT is a folder."),
    ] = "nii.gz",
    overwrite: Annotated[
        bool,
        typer.Option(
            "--overwrite",
            help="Redo the finished files of a folder, or replace a raw file.",
        ),
    ] = False,
) -> None:
    """Reconstruct images from raw Cartesian k-space. No option is needed.

    Given a folder, it skips the files that are finished and carries on past bad ones;
    --report and --error-map then name folders too. To share the files among processes:

    \b
      torchrun --nproc-per-node 2 -m deepinv_dgec reconstruct scans images
    """
    from tqdm import tqdm

    from deepinv_dgec.cli import shards
    from deepinv_dgec.cli.jobs import Job, plan
    from deepinv_dgec.cli.worker import Worker

    given = [path for path in (mask, maps, weights) if path]
    jobs = plan(Job(source, output, report, error_map), f".{format}", given, overwrite)
    worker = Worker(
        layout={"variable": variable, "axes": axes, "domain": domain, "force": force},
        slices=slices,
        mask=mask,
        maps=maps,
        sigma=sigma,
        undersample=undersample,
        strength=strength,
        weights=weights,
        device=device,
    )
    folder = source.is_dir()
    if folder:
        worker.load()  # A bad option is one error, not one for each file.
    share, failed = shards.join(jobs), 0
    todo = [job for job in share if overwrite or not (folder and job.finished)]
    for job in tqdm(todo, unit="file", leave=False, disable=None if folder else True):
        try:
            worker.run(job)
        except Exception as error:
            # torch reports a full GPU as a RuntimeError; anything else is a bug.
            if not folder and not isinstance(error, (*USER_ERRORS, RuntimeError)):
                raise
            complain(f"{job.source}: {str(error) or type(error).__name__}")
            failed += 1
    done, skipped, failed = shards.leave(
        len(todo) - failed, len(share) - len(todo), failed
    )
    if folder and shards.is_first():
        say(f"{done} reconstructed, {skipped} finished already, {failed} failed")
    if failed:
        raise typer.Exit(1)
