"""PNG output, for a quick look."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
from PIL import Image


def write(path: Path, images: np.ndarray) -> None:
    """Write the magnitudes of ``[..., H, W]`` side by side, in 8 bits and one window."""
    height, width = images.shape[-2:]
    tiles = np.nan_to_num(np.abs(images)).reshape(-1, height, width)
    # A few bright pixels should not darken the rest.
    white = np.percentile(tiles, 99.9) or tiles.max() or 1
    tiles = np.round(255 * np.minimum(tiles / white, 1)).astype(np.uint8)
    columns = math.ceil(math.sqrt(len(tiles)))
    tiles = np.pad(tiles, ((0, -len(tiles) % columns), (0, 0), (0, 0)))
    sheet = tiles.reshape(-1, columns, height, width).swapaxes(1, 2)
    Image.fromarray(sheet.reshape(-1, columns * width)).save(path)
