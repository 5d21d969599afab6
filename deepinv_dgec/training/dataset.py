"""Survey a folder, split it by file, and stream its images through a bounded memory."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from deepinv_dgec.io.folders import Listing
from deepinv_dgec.io.images import list_images
from deepinv_dgec.io.targets import MIN_SIDE
from deepinv_dgec.training.checkpoint import digest
from deepinv_dgec.training.files import File, Kind
from deepinv_dgec.training.raw import FullFrame

VALIDATION_SHARE = 0.05
#: The bytes of data that a stream holds in each process. As many again are kept from the first reading.
MEMORY = 2**30
#: Once that is full, the chance that a draw reads from the disk. So each read serves about ten draws.
RENEWAL = 0.1


class Stream:
    """
    Random draws from files of any total size, which are read as they are needed.

    :param Sequence[File] files: the files.
    :param bool targets: turn raw frames into targets. Otherwise they are drawn as they were measured.
    """

    def __init__(self, files: Sequence[File], targets: bool) -> None:
        self.files, self.targets = files, targets
        self._parts = [(f, part) for f in files for part in range(len(f.counts))]
        self._counts = np.array([count for f in files for count in f.counts])
        self._held: dict[int, Sequence[Any]] = {}
        self._bytes = 0

    def __len__(self) -> int:
        return int(self._counts.sum())

    def __str__(self) -> str:
        kinds = {file.kind for file in self.files}
        return " and ".join(kind.value for kind in Kind if kind in kinds)

    def digest(self) -> str:
        """A hash of all data."""
        return digest(file.digest for file in self.files)

    def draw(self, rng: np.random.Generator) -> Any:
        """An image, a :class:`FullFrame` or a frame as it was measured. All are about equally likely."""
        while self._counts.any():
            full = self._bytes > MEMORY
            if full and rng.random() > RENEWAL:
                index = int(rng.choice(list(self._held)))
            else:
                index = int(rng.choice(len(self._counts), p=self._counts / len(self)))
            if items := self._held.get(index) or self._load(index):
                return items[int(rng.integers(len(items)))]
        raise ValueError(
            f"No slice of {self.files[0].path}, or of the files with it, shows more than noise. Use other scans."
        )

    def image(self, rng: np.random.Generator) -> Tensor:
        """A real or complex image whose 99.5th percentile is one."""
        return image_of(self.draw(rng))

    def _load(self, index: int) -> Sequence[Any]:
        file, part = self._parts[index]
        items: Sequence[Any] = ()
        try:
            items = file.load(part)
            if self.targets and file.kind is not Kind.IMAGES:
                items = [full for frame in items if (full := FullFrame.of(frame))]
        except ValueError as error:
            items = ()
            warnings.warn(
                f"Left out slice {part} of {file.path}: {error}", stacklevel=1
            )
        if not items:
            self._counts[index] = 0
            return items
        while self._bytes > MEMORY:
            oldest = self._held.pop(next(iter(self._held)))
            self._bytes -= sum(item.nbytes for item in oldest)
        self._held[index] = items
        self._bytes += sum(item.nbytes for item in items)
        return items


def image_of(item: Tensor | FullFrame) -> Tensor:
    """An image as it is, or a frame's reconstruction."""
    return item.image[0] if isinstance(item, FullFrame) else item


def load_split(
    folder: Path,
    hold_out: Sequence[str] = (),
    layout: Mapping[str, Any] | None = None,
    tell: Callable[[str], object] | None = None,
) -> tuple[Stream, Stream]:
    """
    Return the training data and the validation data. No file feeds both.

    They are targets if two or more files give such. Otherwise they are the raw scans as they were measured.

    :param pathlib.Path folder: searched recursively for images and raw scans.
    :param Sequence[str] hold_out: patterns of the validation files, such as ``subject07*`` or ``subject07/*``.
        By default a twentieth of the files is held out, always the same ones.
    :param Mapping layout: options of :func:`~deepinv_dgec.io.open_scan`, for raw files.
    :param Callable tell: receives the lines that say which files were skipped.
    """
    listing = list_images(folder)
    found = _survey(listing, layout or {})
    targets = sum(file.kind is not Kind.UNDERSAMPLED for file in found) >= 2
    unused, reason = (
        (Kind.UNDERSAMPLED, "undersampled, while other files give targets")
        if targets
        else (Kind.IMAGES, "the only file that gives targets")
    )
    files = [file for file in found if file.kind is not unused]
    for file in found:
        if file.kind is unused:
            listing.skip(file.path, reason)
    if tell:
        for remark in listing.remarks():
            tell(remark)
    if len(files) < 2:
        raise ValueError(
            f"{folder} holds {len(found)} usable file(s). Training needs two or more, since whole files are held out "
            "for validation: either two of images or full scans, or two Cartesian scans, which may be undersampled."
        )
    held = _held_out([file.path for file in files], hold_out, folder)
    return (
        Stream([file for file in files if file.path not in held], targets),
        Stream([file for file in files if file.path in held], targets),
    )


def _survey(listing: Listing, layout: Mapping[str, Any]) -> list[File]:
    files, used, kept = [], set(), 0
    for path in listing.files:
        # Under two names, a file could be both trained and validated on.
        if path.exists() and path.resolve() in used:
            listing.skip(path, "another name for a file that is used")
        elif (file := File.survey(path, layout)).kind is Kind.NON_CARTESIAN:
            listing.skip(path, "non-Cartesian, which training does not take")
        elif any(file.counts):
            kept += sum(image.nbytes for image in file.images)
            files.append(file if kept <= MEMORY else replace(file, images=()))
            used.add(path.resolve())
        else:
            listing.skip(path, f"blank, or under {MIN_SIDE} pixels wide")
    return files


def _held_out(paths: list[Path], patterns: Sequence[str], folder: Path) -> set[Path]:
    if not patterns:
        order = np.random.default_rng(0).permutation(len(paths))
        return {paths[i] for i in order[: max(1, round(VALIDATION_SHARE * len(paths)))]}
    for pattern in patterns:
        if not any(path.match(pattern) for path in paths):
            raise ValueError(
                f"No usable file in {folder} matches the hold-out pattern {pattern!r}."
            )
    held = {path for path in paths if any(map(path.match, patterns))}
    if len(held) == len(paths):
        raise ValueError(
            "The hold-out patterns match every file, which leaves none to train on."
        )
    return held
