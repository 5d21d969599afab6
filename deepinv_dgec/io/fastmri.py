"""Writing images as fastMRI's HDF5 files. Their k-space is a row of ``datasets.DATASETS``."""

from __future__ import annotations

from pathlib import Path

import h5py
import numpy as np


def write(path: Path, images: np.ndarray) -> None:
    """Write magnitudes as the data set ``reconstruction``, which fastMRI's tools score."""
    with h5py.File(path, "w") as file:
        file["reconstruction"] = np.abs(images)
