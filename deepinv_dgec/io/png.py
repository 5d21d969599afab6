"""PNG and GIF output, for a quick look."""

from __future__ import annotations

import math
from typing import BinaryIO

import numpy as np
from PIL import Image

#: Milliseconds for which a GIF shows each frame.
_FRAME_TIME = 80


def write(file: BinaryIO, images: np.ndarray, is_phase: bool) -> None:
    """Write real ``[..., H, W]`` side by side, in 8 bits and one window."""
    _sheet(_grey(images, is_phase)).save(file, "PNG")


def write_film(file: BinaryIO, images: np.ndarray, is_phase: bool) -> None:
    """As :func:`write`, but as a GIF that plays along the last of the leading axes that is longer than 1."""
    axis = max((a for a, n in enumerate(images.shape[:-2]) if n > 1), default=0)
    first, *others = map(_sheet, np.moveaxis(_grey(images, is_phase), axis, 0))
    first.save(
        file, "GIF", save_all=True, append_images=others, duration=_FRAME_TIME, loop=0
    )


def _grey(images: np.ndarray, is_phase: bool) -> np.ndarray:
    if is_phase:
        return np.round(255 * (images / (2 * np.pi) + 0.5).clip(0, 1)).astype(np.uint8)
    known = np.nan_to_num(images)
    # A few bright pixels should not darken the rest.
    white = np.percentile(known, 99.9) or known.max() or 1
    # A withheld error map is NaN. Black would say that there is no error, so it gets stripes.
    stripes = np.add.outer(*map(np.arange, images.shape[-2:])) // 8 % 2
    images = np.where(np.isnan(images), white * stripes, images)
    return np.round(255 * np.minimum(images / white, 1)).astype(np.uint8)


def _sheet(images: np.ndarray) -> Image.Image:
    height, width = images.shape[-2:]
    tiles = images.reshape(-1, height, width)
    columns = math.ceil(math.sqrt(len(tiles)))
    tiles = np.pad(tiles, ((0, -len(tiles) % columns), (0, 0), (0, 0)))
    sheet = tiles.reshape(-1, columns, height, width).swapaxes(1, 2)
    return Image.fromarray(sheet.reshape(-1, columns * width))
