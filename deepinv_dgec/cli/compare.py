"""``dgec compare``: its options."""

from __future__ import annotations

from enum import Enum
from itertools import product
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from deepinv_dgec.cli.options import Axes, Domain, Force, Variable


class Mask(str, Enum):
    LINES = "lines"
    RANDOM = "random"
    EQUISPACED = "equispaced"
    POINTS = "points"
    POISSON = "poisson"


def compare(
    source: Annotated[
        Path,
        Argument(
            metavar="INPUT",
            help="A fully sampled Cartesian scan, in any format that 'reconstruct' reads, or a folder of them.",
        ),
    ],
    acceleration: Annotated[
        list[float] | None,
        Option(help="Repeat it for several. By default 4.", metavar="FACTOR", min=1),
    ] = None,
    output: Annotated[
        Path, Option(help="The table, with a row per image and method.", metavar="CSV")
    ] = Path("dgec_compare.csv"),
    pictures: Annotated[
        Path | None,
        Option(
            help="Where to draw the images and their errors. By default beside the table.",
            metavar="FOLDER",
        ),
    ] = None,
    mask: Annotated[
        list[Mask] | None,
        Option(help="The kind of mask. Repeat it for several. By default lines."),
    ] = None,
    calibration: Annotated[
        int | None,
        Option(
            help="The lines, or the side of the square, kept whole at the centre of k-space.",
            metavar="SIZE",
            min=1,
        ),
    ] = None,
    seed: Annotated[
        int, Option(help="The masks' seed.", metavar="N", min=0, max=2**32 - 1)
    ] = 0,
    slices: Annotated[
        str | None,
        Option(
            help="Counted from 0: 7, 0:10:2, 1,4,9, or : for all. By default the middle one.",
            metavar="LIST",
        ),
    ] = None,
    frames: Annotated[
        str | None,
        Option(
            help="Echoes or time frames, written like --slices. By default the first.",
            metavar="LIST",
        ),
    ] = None,
    method: Annotated[
        list[str] | None,
        Option(
            help="A rival; repeat it for several. By default wavelet, and bart-best if BART is installed. "
            "Also pnp-pds, damp, vamp, bart, bart-prepared, sigpy, and for one coil vdamp and dvdamp.",
            metavar="NAME",
        ),
    ] = None,
    weights: Annotated[
        str,
        Option(help="D-GEC's: 'large', or a file from 'dgec train'.", metavar="NAME"),
    ] = "default",
    names: Annotated[
        bool,
        Option(
            "--names",
            help="Put the files' names in the table. By default scans are numbered, as names often hold the patient's.",
        ),
    ] = False,
    cache: Annotated[
        Path | None,
        Option(help="Remember the rivals' best settings there.", metavar="FOLDER"),
    ] = None,
    variable: Variable = None,
    axes: Axes = None,
    domain: Domain = None,
    force: Force = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace files that may hold raw data.")
    ] = False,
) -> None:
    """Undersample full scans, and score D-GEC beside zero filling and tuned rivals.

    Each rival is tuned against the truth for each image, and D-GEC runs as 'dgec reconstruct --refill' does.
    """
    from deepinv_dgec.cli.compare_files import Outputs
    from deepinv_dgec.cli.guard import check_writable
    from deepinv_dgec.cli.inputs import list_scans, named_array
    from deepinv_dgec.io.folders import Listing
    from deepinv_dgec.io.read import locate

    listing = list_scans(source) if source.is_dir() else Listing([locate(source)])
    pictures = pictures or output.with_name(f"{output.stem}_pictures")
    outputs = Outputs(output, pictures, [*listing.files, Path(weights)], overwrite)
    if cache:
        check_writable(cache / "entry")
    layout = {
        "variable": variable or named_array(source),
        "axes": axes,
        "domain": domain,
        "force": force,
    }

    from deepinv_dgec.cli.comparer import Comparer, choose_methods
    from deepinv_dgec.comparison.full_scans import Sampling
    from deepinv_dgec.comparison.tuning import Tuner

    choices = dict.fromkeys(product(mask or [Mask.LINES], acceleration or [4.0]))
    comparer = Comparer(
        layout=layout,
        samplings=[Sampling(r, kind.value, calibration, seed) for kind, r in choices],
        slices=slices,
        frames=frames,
        methods=choose_methods(method, weights),
        tuner=Tuner(cache),
        outputs=outputs,
    )
    folder = source if source.is_dir() else listing.files[0].parent
    raise Exit(0 if comparer.run(listing, folder if names else None) else 1)
