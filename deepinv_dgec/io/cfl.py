"""BART's pairs of ``.cfl`` and ``.hdr`` files."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import numpy as np

from deepinv_dgec.io.atomic import write_files
from deepinv_dgec.io.stored import Index, StoredArray
from deepinv_dgec.wording import option

#: BART's dimensions for coils, sets of maps, echoes and time.
COILS, SETS, ECHO, TIME = 3, 4, 5, 10
#: The dimensions that hold frames.
FRAMES = (ECHO, TIME, 11)
_LETTERS = {COILS: "c", ECHO: "e", TIME: "t", 11: "t", 13: "s", 14: "a", 15: "s"}


def pair(path: Path) -> tuple[Path, Path]:
    """The data file and the header, given either. Their extensions may be in any case."""

    def sibling(suffix: str) -> Path:
        if path.suffix.lower() == suffix:
            return path
        cases = product(*zip(suffix, suffix.upper(), strict=True))
        spellings = [path.with_suffix("".join(case)) for case in cases]
        return next((p for p in spellings if p.exists()), spellings[0])

    return sibling(".cfl"), sibling(".hdr")


def arrays(path: Path, stack: ExitStack) -> dict[str, StoredArray]:
    """The array of a pair, with at least four dimensions."""
    data, header = pair(path)
    if not (data.exists() and header.exists()):
        raise ValueError(
            f"needs both {data.name} and {header.name}; keep them together"
        )
    with header.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(2**16)
    found = re.search(r"^\s*#\s*Dimensions\s*\n[ \t]*([0-9][0-9 \t]*)$", text, re.M)
    if not found:
        raise ValueError(
            f"{header.name} is not a BART header; it should be plain text with "
            "'# Dimensions' and then a line of sizes, such as '256 256 1 8'"
        )
    shape = [int(n) for n in found[1].split()] + [1] * 3
    while len(shape) > 4 and shape[-1] == 1:
        shape.pop()
    claimed, size = 8 * math.prod(shape), data.stat().st_size
    if claimed != size:
        raise ValueError(
            f"{header.name} claims {claimed:,} bytes and {data.name} has {size:,}; one "
            "is truncated or they do not belong together, so copy both again"
        )

    def read(index: Index) -> np.ndarray:
        return np.array(
            np.memmap(data, "<c8", "r", shape=tuple(shape), order="F")[index]
        )

    return {"": StoredArray(tuple(shape), True, read)}


def axes(shape: Sequence[int], traced: bool = False) -> str:
    """The letters of the dimensions longer than 1, by BART's convention. ``traced`` k-space may be one shot."""
    spatial = [d for d in range(3) if shape[d] > 1]
    others = [d for d in range(3, len(shape)) if shape[d] > 1]
    if len(spatial) not in ((1, 2) if traced else (2, 3)) or not set(others) <= set(
        _LETTERS
    ):
        raise ValueError(
            f"dimensions {list(shape)} are not those of {'non-' * traced}Cartesian k-space in BART; "
            f"if they are in another order, give it with {option('axes')}"
            + f", and if it is non-Cartesian, give {option('trajectory')}"
            * (not traced)
        )
    return "xyz"[: len(spatial)] + "".join(_LETTERS[d] for d in others)


def write(path: Path, array: np.ndarray, dims: Sequence[int]) -> None:
    """Write the files of :func:`encode`."""
    write_files(encode(path, array, dims))


def encode(path: Path, array: np.ndarray, dims: Sequence[int]) -> dict[Path, bytes]:
    """A pair and its contents, with the axes of ``array`` on BART's dimensions ``dims``."""
    sizes = dict(zip(dims, array.shape, strict=True))
    line = " ".join(str(sizes.get(dim, 1)) for dim in range(16))
    samples = array.transpose(np.argsort(dims)).astype("<c8", copy=False)
    data, header = pair(path)
    return {data: samples.tobytes("F"), header: f"# Dimensions\n{line}\n".encode()}
