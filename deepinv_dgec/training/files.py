"""What one file of a training folder holds, and how to load a part of it."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepinv_dgec.coverage import is_fully_sampled
from deepinv_dgec.io.folders import extension
from deepinv_dgec.io.images import read_images
from deepinv_dgec.io.read import INPUT_EXTENSIONS, open_scan
from deepinv_dgec.io.targets import MIN_SIDE
from deepinv_dgec.training.checkpoint import digest
from deepinv_dgec.training.raw import measured_frames


class Kind(enum.Enum):
    """What a file holds, in the words that users are told."""

    IMAGES = "images"
    FULL = "fully sampled raw scans"
    UNDERSAMPLED = "undersampled raw scans"
    NON_CARTESIAN = "non-Cartesian scans"


@dataclass(frozen=True)
class File:
    """A file that was read once and found fit to train on."""

    path: Path
    layout: Mapping[str, Any]
    kind: Kind
    #: The number of images in each part that is loaded at once: each slice of a raw scan, or else the whole file.
    counts: tuple[int, ...]
    #: A hash of its data.
    digest: str
    #: Its images, if there was room to keep them.
    images: tuple[Tensor, ...] = ()

    @classmethod
    def survey(cls, path: Path, layout: Mapping[str, Any]) -> File:
        """Read a file as raw k-space where it holds that, and else as images. An unfit file is refused."""
        described = any(layout.get(name) for name in ("variable", "axes", "domain"))
        if extension(path) not in INPUT_EXTENSIONS:
            return cls._of_images(path, layout)
        if extension(path) in (".npy", ".npz") and not described:
            readers = cls._of_images, cls._of_kspace
        else:
            readers = cls._of_scan, cls._of_images
        try:
            file = readers[0](path, layout)
        except ValueError as refusal:
            try:
                return readers[1](path, layout)
            except ValueError:
                raise refusal from None
        if file.kind is Kind.UNDERSAMPLED:
            # A reconstruction that is stored beside the samples gives targets, unless it is zero-filled.
            with suppress(ValueError):
                return cls._of_images(path, layout)
        return file

    @classmethod
    def _of_images(cls, path: Path, layout: Mapping[str, Any]) -> File:
        images = _images(path, layout)
        return cls(
            path, layout, Kind.IMAGES, (len(images),), digest(images), tuple(images)
        )

    @classmethod
    def _of_kspace(cls, path: Path, layout: Mapping[str, Any]) -> File:
        """Images that were refused as such must not pass for a scan."""
        with open_scan(path, **layout) as scan:
            if scan.from_images:
                raise ValueError("holds images")
        return cls._of_scan(path, layout)

    @classmethod
    def _of_scan(cls, path: Path, layout: Mapping[str, Any]) -> File:
        counts, digests, kind = [], [], Kind.FULL
        try:
            with open_scan(path, **layout) as scan:
                if scan.read_trajectory:
                    return cls(path, layout, Kind.NON_CARTESIAN, (), "")
                wide = min(scan.shape[-2:]) >= MIN_SIDE
                for kspace in map(scan.read, range(scan.shape[0] if wide else 0)):
                    masks = np.asarray(kspace.any(axis=1))
                    counts.append(int(masks.any(axis=(1, 2)).sum()))
                    digests.append(digest([torch.tensor(kspace)]))
                    kind = kind if is_fully_sampled(masks) else Kind.UNDERSAMPLED
                if used := np.flatnonzero(counts).tolist():
                    # A scan that cannot be calibrated is refused now, and not hours into the run.
                    list(measured_frames(scan, used[len(used) // 2]))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
        return cls(path, layout, kind, tuple(counts), digest(digests))

    def load(self, part: int) -> list[Any]:
        """The images of a part, or its frames as :class:`~deepinv_dgec.training.raw.Measured`."""
        if self.kind is Kind.IMAGES:
            return list(self.images) or _images(self.path, self.layout)
        with open_scan(self.path, **self.layout) as scan:
            return list(measured_frames(scan, part))


def _images(path: Path, layout: Mapping[str, Any]) -> list[Tensor]:
    """The file's images that are not blank, each divided by its 99.5th percentile."""
    images = []
    for image in read_images(path, **layout):
        bright = np.percentile(np.abs(image), 99.5)
        if bright > 0 and min(image.shape) >= MIN_SIDE:
            images.append(torch.from_numpy(image / bright))
    return images
