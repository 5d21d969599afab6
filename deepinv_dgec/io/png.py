"""PNG output, for a quick look."""

from __future__ import annotations

import math
from typing import BinaryIO

import numpy as np
from PIL import Image


def write(file: BinaryIO, images: np.ndarray) -> None:
    """Write the magnitudes of ``[..., H, W]`` side by side, in 8 bits and one window."""
    height, width = images.shape[-2:]
    tiles = np.abs(images).reshape(-1, height, width)
    known = np.nan_to_num(tiles)
    # A few bright pixels should not darken the rest.
    white = np.percentile(known, 99.9) or known.max() or 1
    # A withheld error map is NaN. Black would say that there is no error, so it gets stripes.
    stripes = np.add.outer(np.arange(height), np.arange(width)) // 8 % 2
    tiles = np.where(np.isnan(tiles), white * stripes, tiles)
    tiles = np.round(255 * np.minimum(tiles / white, 1)).astype(np.uint8)
    columns = math.ceil(math.sqrt(len(tiles)))
    tiles = np.pad(tiles, ((0, -len(tiles) % columns), (0, 0), (0, 0)))
    sheet = tiles.reshape(-1, columns, height, width).swapaxes(1, 2)
    Image.fromarray(sheet.reshape(-1, columns * width)).save(file, "PNG")
