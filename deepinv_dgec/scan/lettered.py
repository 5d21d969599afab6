"""An array whose axes are named by letters, as a scan, and its images in those axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from deepinv_dgec.io.averages import merge_averages
from deepinv_dgec.io.axes import check_axes
from deepinv_dgec.io.fourier import to_image
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.io.stored import StoredArray
from deepinv_dgec.io.volumes import has_gaps
from deepinv_dgec.scan.inputs import Array, as_mask, as_tensor, check_array
from deepinv_dgec.scan.layout import require_centred_kspace
from deepinv_dgec.scan.noncartesian.inputs import as_points, image_shape

#: The order in which axes are gathered. ``_`` is one of length 1 that has no letter.
_ORDER = "ra_szetcxy"


def _numpy(x: Array) -> np.ndarray:
    return x.detach().cpu().resolve_conj().numpy() if isinstance(x, Tensor) else x


def _gathered(x: np.ndarray, letters: str) -> np.ndarray:
    """A view with the axes in :data:`_ORDER`."""
    return x.transpose(sorted(range(x.ndim), key=lambda n: _ORDER.index(letters[n])))


def _checked(axes: str, kspace: np.ndarray) -> str:
    """One letter for each axis. Those of length 1 keep theirs, if they were given one."""
    if not isinstance(axes, str):
        raise ValueError(f'axes must be letters, such as "tcxy", got {axes!r}.')
    stored = StoredArray(kspace.shape, kspace.dtype.kind == "c", kspace.__getitem__)
    given = "".join(a for a in axes.lower() if a not in ", ")
    if len(given) == kspace.ndim and given.count("x") == given.count("y") == 1:
        # A single shot is an axis too.
        shape = (
            max(n, 2 * (a in "xy")) for a, n in zip(given, kspace.shape, strict=True)
        )
        stored.shape = tuple(shape)
    letters = check_axes(axes, stored)
    if len(given) != kspace.ndim:
        return letters
    pairs = zip(letters, given, strict=True)
    return "".join(g if a == "_" and g in "cstea" else a for a, g in pairs)


class Lettered:
    """
    The arguments of :func:`~deepinv_dgec.reconstruct` that follow its ``axes``.

    A volume is cut into slices along a fully sampled axis, which then counts as ``s``.
    """

    def __init__(
        self,
        kspace: Array,
        axes: str,
        mask: Array | None,
        trajectory: Array | None,
        shape: Sequence[int] | None,
        check_layout: bool,
    ) -> None:
        check_array(kspace, complex_only="r" not in str(axes).lower())
        self._kspace = _numpy(kspace)
        self._letters = _checked(axes, self._kspace)
        self._mask = None if mask is None else self._fit_mask(_numpy(as_mask(mask)))
        volume = "z" in self._letters
        if volume:
            self._cut(self._whole_axis("xyz" if trajectory is None else "z"))
        slices, echoes, frames, coils, *size = (
            math.prod(self._lengths(a)) for a in "setcxy"
        )
        lengths = slices, echoes * frames, coils, *size
        image_size = read_trajectory = None
        if trajectory is not None:
            image_size, read_trajectory = self._trace(
                trajectory, shape, lengths, volume
            )
        self.scan = RawScan(
            "an array",
            lengths,
            self._read,
            image_size=image_size,
            read_trajectory=read_trajectory,
            volume=volume,
        )
        self.scan.split_frames(echoes)
        if trajectory is None and check_layout:
            self._require_kspace()

    def _lengths(self, letters: str) -> list[int]:
        pairs = list(zip(self._letters, self._kspace.shape, strict=True))
        return [n for letter in letters for a, n in pairs if a == letter]

    def _fit_mask(self, mask: np.ndarray) -> np.ndarray:
        """With as many axes as k-space, and the same for all coils."""
        given, shape = mask.shape, self._kspace.shape
        shared = tuple(n for n, a in enumerate(self._letters) if a in "cr")
        if mask.ndim < len(shape):
            mask = mask[(None,) * max(len(shape) - len(shared) - mask.ndim, 0)]
            mask = np.expand_dims(mask, shared)
        if (
            mask.ndim != len(shape)
            or any(n not in (1, m) for n, m in zip(mask.shape, shape, strict=True))
            or (mask != mask.any(shared, keepdims=True)).any()
        ):
            wanted = tuple(1 if n in shared else m for n, m in enumerate(shape))
            raise ValueError(
                f"mask of shape {given} does not fit; give it the axes of kspace, as {wanted}, "
                "with a length of 1 where it does not change."
            )
        return np.asarray(mask.any(shared, keepdims=True))

    def _whole_axis(self, candidates: str) -> int:
        """The first of some axes that is sampled without gaps."""
        shared = tuple(n for n, a in enumerate(self._letters) if a in "cr")
        sampled = np.asarray(self._kspace.any(shared, keepdims=True))
        sampled = sampled if self._mask is None else sampled & self._mask
        axes = [self._letters.index(a) for a in candidates]
        whole = [n for n in axes if not has_gaps(np.moveaxis(sampled, n, -1))]
        if not whole:
            needed = "One axis" if len(axes) > 1 else "The partitions of a stack"
            raise ValueError(
                f"This 3-D k-space is undersampled along {', '.join(candidates)}, so it cannot be cut into slices. "
                f"{needed} must be fully sampled."
            )
        # A few gaps pass for the zeros of integer data, unless another axis has clearly fewer.
        spanned = {n: sampled.any(n).sum() * sampled.shape[n] for n in whole}
        return next(n for n in whole if spanned[n] <= 1.01 * min(spanned.values()))

    def _cut(self, axis: int) -> None:
        """Transform along an axis, and make it that of the slices."""
        plane = iter("xy")
        names = {a: "s" if a == self._letters[axis] else next(plane) for a in "xyz"}
        self._letters = "".join(names.get(a, a) for a in self._letters)
        kspace, rows = self._kspace, self._letters.index("x")
        mask = np.broadcast_to(True if self._mask is None else self._mask, kspace.shape)
        pairs = zip(self._letters, kspace.shape, strict=True)
        hybrid = np.empty([1 if a == "r" else n for a, n in pairs], np.complex64)
        # Row by row, the transform needs no further copy of the volume.
        for row in range(kspace.shape[rows]):
            index = (slice(None),) * rows + (slice(row, row + 1),)
            part = kspace[index] * mask[index]
            if "r" in self._letters:
                real, imag = np.split(part, 2, self._letters.index("r"))
                part = real + 1j * imag
            hybrid[index] = to_image(_numpy(as_tensor(part, "kspace")), [axis])
        self._kspace, self._mask = hybrid, None

    def _slice(self, x: np.ndarray, index: int) -> np.ndarray:
        """One slice's view of an array with the axes of k-space, gathered."""
        place = iter(np.unravel_index(index, self._lengths("s") or 1))
        part = tuple(
            int(next(place)) if a == "s" else slice(None) for a in self._letters
        )
        return _gathered(x[part], self._letters.replace("s", ""))

    def _read(self, index: int) -> np.ndarray:
        kspace = self._slice(self._kspace, index)
        if self._mask is not None and "a" in self._letters:
            kspace = kspace * self._slice(
                np.broadcast_to(self._mask, self._kspace.shape), index
            )
        if kspace.dtype.kind != "c":
            kspace = kspace[0] + np.complex64(1j) * kspace[1]
        averages = kspace.reshape(-1, *self.scan.shape[1:])
        if len(averages) == 1:
            return averages[0]
        remedy = '; keep them apart with "t" for "a" in axes'
        frames = _numpy(as_tensor(averages, "kspace")).swapaxes(0, 1)
        return np.stack([merge_averages(f, False, remedy=remedy) for f in frames])

    def _require_kspace(self) -> None:
        """Check the layout on the brightest frame of one slice, the nearest to the middle that holds data."""
        count = self.scan.shape[0]
        for index in sorted(range(count), key=lambda n: abs(n - count // 2)):
            frame = max(self._read(index), key=lambda k: np.abs(k).max())
            if frame.any():
                return require_centred_kspace(_numpy(as_tensor(frame, "kspace")))

    def _trace(
        self,
        trajectory: Array,
        shape: Sequence[int] | None,
        lengths: Sequence[int],
        volume: bool,
    ) -> tuple[tuple[int, int], Callable[[int], np.ndarray]]:
        """The image's size, and the reader of each slice's points, for a scan of these ``lengths``."""
        given = tuple(np.shape(trajectory))
        frames, coils, *readouts = lengths[1:]
        leading = self._lengths("et" if volume else "set")
        if len(given[:-3]) > len(leading) or any(
            n not in (1, m) for n, m in zip(given[-4::-1], leading[::-1], strict=False)
        ):
            raise ValueError(
                f"A trajectory of shape {given} does not fit. Give it as {(*readouts, 2)} or, if it changes, as "
                f"{(*leading, *readouts, 2)}: slices, echoes and frames come first, in this order."
            )
        count = math.prod(given[:-3])
        points = as_tensor(trajectory, "trajectory").reshape(count, *given[-3:])
        points = as_points(points, (count, coils, *readouts))
        which = np.broadcast_to(np.arange(count).reshape(given[:-3]), leading)
        which = which.reshape(-1, frames)[:, : frames if count > 1 else 1]
        return image_shape(points, shape), lambda n: _numpy(points)[
            which[n % len(which)]
        ]

    @property
    def masks(self) -> np.ndarray | None:
        """``[slices, frames, H, W]``, unless the mask has been applied to the data."""
        if self._mask is None or "a" in self._letters:
            return None
        pairs = zip(self._letters, self._kspace.shape, strict=True)
        mask = np.broadcast_to(self._mask, [1 if a in "cr" else n for a, n in pairs])
        return _gathered(mask, self._letters).reshape(
            *self.scan.shape[:2], *self.scan.shape[3:]
        )

    def maps(self, maps: Array) -> Array:
        """``[slices, coils, H, W]`` of maps that have the axes of k-space, less its frames. Others stay as they are."""
        letters = "".join(a for a in self._letters if a in "scxy")
        if maps.ndim != len(letters):
            return maps
        gathered = _gathered(_numpy(maps), letters)
        slices = math.prod(gathered.shape[: letters.count("s")])
        return gathered.reshape(slices, -1, *gathered.shape[-2:])

    def restore(self, images: Tensor) -> Tensor:
        """Images ``[..., H, W]``, in the order of the scan's frames, with the axes of k-space less its coils."""
        letters = [a for a in self._letters if a not in "rac"]
        order = sorted(range(len(letters)), key=lambda n: _ORDER.index(letters[n]))
        images = images.reshape(*self._lengths("_set"), *images.shape[-2:])
        return torch.movedim(images, list(range(len(order))), order).contiguous()
