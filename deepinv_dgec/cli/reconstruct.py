"""``dgec reconstruct``: its options, and its loop over files."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from deepinv_dgec.cli.messages import USER_ERRORS, complain
from deepinv_dgec.cli.options import Axes, Domain, Force, Variable

#: These say where and how results are made and kept. Every other option counts as changing them.
_NEUTRAL = {
    "source",
    "output",
    "report",
    "error_map",
    "phase",
    "save_maps",
    "format",
    "overwrite",
    "device",
}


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
            help="The image (complex .npy or .cfl; magnitude .nii, .nii.gz, .dcm, .h5, .png or "
            ".gif), or a folder.",
        ),
    ],
    slices: Annotated[
        str | None,
        _option("Only these slices, counted from 0: 7, 0:10:2 or 1,4,9.", "LIST"),
    ] = None,
    strength: Annotated[
        float, _option("Below 1 smooths less, above 1 more.", "FACTOR")
    ] = 1.0,
    refill: Annotated[
        bool,
        typer.Option(
            "--refill", help="Keep the measured samples, noise included, in the image."
        ),
    ] = False,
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
    phase: Annotated[
        Path | None, _option("Save the phase in radians, as an image.", "PATH")
    ] = None,
    save_maps: Annotated[
        Path | None, _option("Save the coil maps, as .npy, .cfl or .h5.", "PATH")
    ] = None,
    like: Annotated[
        Path | None,
        _option(
            "A DICOM file whose patient and study the .dcm outputs join. By default they name nobody.",
            "FILE",
        ),
    ] = None,
    separate_frames: Annotated[
        bool,
        typer.Option(
            "--separate-frames",
            help="Reconstruct the frames of a slice one by one, and not jointly.",
        ),
    ] = False,
    trajectory: Annotated[
        Path | None,
        _option(
            "The points of a radial or spiral scan, unless its own file holds them.",
            "FILE",
        ),
    ] = None,
    trajectory_units: Annotated[
        Literal["fov", "pixel", "radians", "edge"] | None,
        typer.Option(
            help="Cycles per field of view, cycles per pixel, radians per pixel, or any units "
            "scaled to the edge of k-space. By default, those that fit."
        ),
    ] = None,
    shape: Annotated[
        str | None,
        _option(
            "The image's size for a trajectory: 256 or 256x192. By default the file's, or what the trajectory resolves.",
            "SIZE",
        ),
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
    variable: Variable = None,
    axes: Axes = None,
    domain: Domain = None,
    force: Force = False,
    weights: Annotated[
        str,
        _option(
            "'large' for better images, more slowly, or a file from 'dgec train'.",
            "NAME",
        ),
    ] = "default",
    device: Annotated[
        str | None,
        _option("cpu, cuda, cuda:1, ... By default, a GPU if there is one.", "NAME"),
    ] = None,
    format: Annotated[
        Literal["nii.gz", "nii", "npy", "cfl", "dcm", "h5", "png", "gif"],
        typer.Option(help="The images' format, when OUTPUT is a folder."),
    ] = "nii.gz",
    overwrite: Annotated[
        bool,
        typer.Option(
            "--overwrite",
            help="Redo the finished files of a folder, and replace files that may hold raw data.",
        ),
    ] = False,
) -> None:
    """Reconstruct images from raw k-space. No option is needed.

    Given a folder, it skips the files that it has finished with the same input, options and
    weights, and carries on past bad ones; the options that save files then name folders too.
    To share the files among processes:

    \b
      OMP_NUM_THREADS=4 torchrun --nproc-per-node 2 -m deepinv_dgec reconstruct scans images
    """
    options = {name: value for name, value in locals().items() if name not in _NEUTRAL}

    from deepinv_dgec.cli.batch import run_folder
    from deepinv_dgec.cli.given import parse_shape
    from deepinv_dgec.cli.inputs import named_array
    from deepinv_dgec.cli.jobs import Job, plan_file, plan_folder
    from deepinv_dgec.cli.record import fingerprint, named_files
    from deepinv_dgec.cli.worker import Worker

    given = list(named_files(options).values())
    request = Job(
        source, output, report, error_map, overwrite, phase, save_maps, given=given
    )
    layout = {
        "variable": variable or named_array(source),
        "axes": axes,
        "domain": domain,
        "force": force,
        "trajectory": trajectory,
        "trajectory_units": trajectory_units,
        "shape": parse_shape(shape),
    }
    worker = Worker(
        layout=layout,
        slices=slices,
        mask=mask,
        maps=maps,
        sigma=sigma,
        undersample=undersample,
        strength=strength,
        refill=refill,
        weights=weights,
        device=device,
        separate_frames=separate_frames,
        like=like,
    )
    if source.is_dir():
        if like:
            raise ValueError(
                "--like would give all of a folder's scans one patient; reconstruct them one by one"
            )
        jobs, listing = plan_folder(request, f".{format}")
        worker.load()  # A bad option is one error, not one for each file.
        failed = run_folder(jobs, listing, worker, output, fingerprint(options))
        raise typer.Exit(1 if failed else 0)
    job = plan_file(request, f".{format}")
    if like and not job.writes_dicom:
        raise ValueError("--like is for DICOM; end the output in .dcm")
    try:
        job = worker.count(job)
        job.protect()
        worker.run(job)
    except (
        *USER_ERRORS,
        RuntimeError,
    ) as error:  # torch reports a full GPU as the last.
        complain(error, job.source)
        raise typer.Exit(1) from error
