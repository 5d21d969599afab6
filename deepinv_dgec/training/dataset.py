"""Read a folder of images and split it by file."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepinv_dgec.io.images import list_images, read_images
from deepinv_dgec.io.targets import MIN_SIDE

#: All training images are held in memory. This is 8 GiB of magnitudes, or 20,000 slices of 320 by 320.
MAX_PIXELS = 2**31
VALIDATION_SHARE = 0.05


def _slices(path: Path, layout: Mapping[str, Any]) -> list[Tensor]:
    """The file's images that are not blank, each divided by its 99.5th percentile."""
    slices = []
    for image in read_images(path, **layout):
        bright = np.percentile(np.abs(image), 99.5)
        if bright > 0 and min(image.shape) >= MIN_SIDE:
            slices.append(torch.from_numpy(image / bright))
    return slices


def load_split(
    folder: Path,
    hold_out: Sequence[str] = (),
    layout: Mapping[str, Any] | None = None,
    tell: Callable[[str], object] | None = None,
) -> tuple[list[Tensor], list[Tensor]]:
    """
    Return the training slices and the validation slices. No file feeds both.

    :param pathlib.Path folder: searched recursively for images.
    :param Sequence[str] hold_out: patterns of the validation files, such as ``subject07*`` or ``subject07/*``.
        By default a twentieth of the files is held out, always the same ones.
    :param Mapping layout: options of :func:`~deepinv_dgec.io.open_scan`, for raw files.
    :param Callable tell: receives the lines that say which files were skipped.
    """
    listing, files, pixels = list_images(folder), {}, 0
    used: set[Path] = set()
    for path in listing.files:
        # Under two names, a file could be both trained and validated on.
        if path.exists() and path.resolve() in used:
            listing.skip(path, "another name for a file that is used")
            continue
        if slices := _slices(path, layout or {}):
            files[path] = slices
            used.add(path.resolve())
        else:
            listing.skip(path, f"blank, or under {MIN_SIDE} pixels wide")
        pixels += sum(image.numel() for image in slices)
        if pixels > MAX_PIXELS:
            raise ValueError(
                f"{folder} holds more than {MAX_PIXELS} pixels. Train on a part of it."
            )
    if tell:
        for remark in listing.remarks():
            tell(remark)
    if len(files) < 2:
        raise ValueError(
            f"{folder} holds {len(files)} file(s) with images that are not blank and at least {MIN_SIDE} pixels "
            "wide. Training needs two or more, since whole files are held out for validation."
        )
    paths = list(files)
    for pattern in hold_out:
        if not any(path.match(pattern) for path in paths):
            raise ValueError(
                f"No image file in {folder} matches the hold-out pattern {pattern!r}."
            )
    held = {path for path in paths if any(map(path.match, hold_out))}
    if not hold_out:
        order = np.random.default_rng(0).permutation(len(paths))
        held = {paths[i] for i in order[: max(1, round(VALIDATION_SHARE * len(paths)))]}
    if len(held) == len(paths):
        raise ValueError(
            "The hold-out patterns match every file, which leaves none to train on."
        )
    return (
        [image for path in paths if path not in held for image in files[path]],
        [image for path in paths if path in held for image in files[path]],
    )
