"""NumPy's npy and npz files. Pickled objects are never loaded."""

from __future__ import annotations

import math
import zipfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import IO

import numpy as np

from deepinv_dgec.io.errors import parsing
from deepinv_dgec.io.scratch import spill
from deepinv_dgec.io.stored import Index, StoredArray


def arrays(path: Path, stack: ExitStack) -> dict[str, StoredArray]:
    """The array of a npy file."""
    with parsing("a NumPy array"):
        array = _mapped(path)
    if array.dtype.kind not in "biufc":
        return {}
    # Mapped anew for each read, so that the pages read so far do not stay resident.
    stored = StoredArray(
        array.shape,
        array.dtype.kind == "c",
        lambda index: np.array(_mapped(path)[index]),
    )
    return {"": stored}


def archive(path: Path, stack: ExitStack) -> dict[str, StoredArray]:
    """The numeric arrays of a npz file, each unpacked to a temporary file when read."""
    with parsing("a NumPy archive"):
        file = stack.enter_context(zipfile.ZipFile(path))
        members = [m for m in file.infolist() if m.filename.lower().endswith(".npy")]
        found = {m.filename[:-4]: _member(file, m, stack) for m in members}
    return {name: array for name, array in found.items() if array}


def _mapped(path: Path) -> np.ndarray:
    return np.lib.format.open_memmap(path, mode="r")


def _member(
    file: zipfile.ZipFile, member: zipfile.ZipInfo, stack: ExitStack
) -> StoredArray | None:
    with file.open(member) as stream:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, fortran, dtype = np.lib.format.read_array_header_2_0(stream)
        offset = stream.tell()
    if dtype.kind not in "biufc":
        return None
    if math.prod(shape) * dtype.itemsize > member.file_size:
        raise EOFError(f"{member.filename} is shorter than its shape {shape} claims")

    @cache
    def unpacked() -> IO[bytes]:
        with file.open(member) as stream:
            return spill(iter(lambda: stream.read(2**16), b""), stack)

    def read(index: Index) -> np.ndarray:
        mapped = np.memmap(
            unpacked(), dtype, "r", offset, shape, "F" if fortran else "C"
        )
        return np.array(mapped[index])

    return StoredArray(shape, dtype.kind == "c", read)
