"""The ``dgec demo`` command."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

from typer import Option


def demo(
    output: Annotated[Path, Option(help="The picture to write.")] = Path(
        "dgec_demo.png"
    ),
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a file that may hold raw data.")
    ] = False,
) -> None:
    """Simulate a 4-coil scan of a head, accelerated 8 times, and reconstruct it."""
    from deepinv.loss.metric import PSNR

    from deepinv_dgec.cli.guard import check_replaceable, check_writable
    from deepinv_dgec.demo import head_slice, simulate_scan
    from deepinv_dgec.io.atomic import atomic_path
    from deepinv_dgec.optim import DGEC
    from deepinv_dgec.physics import PointMaskGenerator
    from deepinv_dgec.plots import plot_recoveries

    if output.suffix.lower() != ".png":
        raise ValueError(f"The picture's name must end in .png, got {output}.")
    check_writable(output)
    if not overwrite:
        check_replaceable(output)
    x = head_slice()
    mask = PointMaskGenerator((256, 256), acceleration=8).step(seed=0)["mask"]
    y, physics = simulate_scan(x, mask, n_coils=4)
    model, start = DGEC(), time.perf_counter()
    x_hat = model(y, physics)
    seconds = time.perf_counter() - start
    images = {"Zero filling": physics.A_adjoint(y), "D-GEC": x_hat}
    psnr = PSNR(complex_abs=True, max_pixel=None)
    before, after = (float(psnr(image, x)) for image in images.values())
    print(f"Zero filling: PSNR {before:.1f} dB")
    print(f"D-GEC:        PSNR {after:.1f} dB in {seconds:.2f} s")
    with atomic_path(output) as path:
        plot_recoveries(x, images).savefig(path, dpi=130)
    print(f"Wrote {output}")
