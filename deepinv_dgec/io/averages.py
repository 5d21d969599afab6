"""Merging the averages of an image, for every format."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from deepinv_dgec.io.domain import is_split
from deepinv_dgec.io.errors import doubt
from deepinv_dgec.io.fourier import crop

#: The share of their energy by which two averages may differ. Motion takes a few percent.
TOLERANCE = 0.1
#: Radians. A smaller difference in phase does no harm, and is left alone.
_NEGLIGIBLE = 0.05
_CENTRE, _KERNEL, _VIRTUAL_COILS = (32, 24), (3, 5), 8


@dataclass
class _Sum:
    """Aligned averages ``[coils, H, W]`` added up, and how many hold each sample."""

    total: np.ndarray
    count: np.ndarray

    def mean(self) -> np.ndarray:
        return self.total / np.maximum(self.count, 1)


def merge_averages(
    averages: Iterable[np.ndarray],
    force: bool,
    calibration: np.ndarray | None = None,
    tolerance: float = TOLERANCE,
    remedy: str = "",
) -> np.ndarray:
    r"""
    Give averages one phase, and take each sample's mean over those that hold it.

    :param averages: k-space ``[coils, H, W]`` of each, zero where it holds nothing.
    :param bool force: merge them even if they do not measure the same thing.
    :param numpy.ndarray calibration: a separate scan ``[coils, H, W]``, which shows the
        phase between averages that share no sample.
    :param float tolerance: see :data:`TOLERANCE`.
    :param str remedy: how the user can keep them apart, to end a refusal's first part.
    """
    groups: list[_Sum] = []  # No two of them share a sample.
    for kspace in averages:
        held = np.asarray(kspace.any(axis=0), np.float32)
        new, place = _Sum(kspace, held), len(groups)
        for index in reversed(range(len(groups))):
            if (shared := groups[index].count * new.count > 0).any():
                old, place = groups.pop(index), index
                turn, mismatch = _compare(*(s.mean()[:, shared] for s in (old, new)))
                if mismatch > tolerance:
                    doubt(
                        "readouts that it would average differ by more than noise and one "
                        f"phase, as echoes or frames do{remedy}",
                        "they are averages all the same",
                        force,
                    )
                new = _Sum(old.total + turn * new.total, old.count + new.count)
        groups.insert(place, new)
    parts = [group.mean() for group in groups if group.count.any()]
    if len(parts) < 2:
        return parts[0] if parts else groups[0].total
    # One coil shows too little of the phase to align by.
    if calibration is not None and len(calibration) > 1 and calibration.any():
        return np.einsum("g,gchw->chw", _turns(parts, calibration), parts)
    if _out_of_phase(parts):
        doubt(
            "its averages hold different samples and disagree in phase, which would "
            "ghost, and it has no calibration scan to align them by",
            "they are in phase all the same",
            force,
        )
    return np.sum(parts, axis=0)


def _compare(old: np.ndarray, new: np.ndarray) -> tuple[np.complex64, float]:
    """The phase that aligns ``new`` ``[coils, n]`` to ``old``, and the share still unlike."""
    old, new = old.astype(complex), new.astype(complex)
    energy = _energy(old) + _energy(new)
    overlap = np.vdot(new, energy * old)  # The brightest samples show the phase best.
    turn = np.exp(1j * np.angle(overlap))
    residual = _energy(old - turn * new)
    # Most of k-space is dim, so the typical residual is noise. Judge what stands above it.
    noise = np.median(residual)
    bright = energy > 30 * noise
    excess = residual[bright].sum() - noise * (2 * bright.sum() + 20)
    mismatch = excess / energy[bright].sum() if bright.any() else 0
    # Noise alone moves the overlap by this much.
    uncertainty = np.sqrt(noise / len(old) * np.sum(energy**3)) / 2
    angle = min(abs(np.angle(overlap)), 1)
    if angle < _NEGLIGIBLE or angle * abs(overlap) < 5 * uncertainty:
        turn = 1
    return np.complex64(turn), float(mismatch)


def _energy(samples: np.ndarray) -> np.ndarray:
    return np.square(np.abs(samples)).sum(axis=0)


def _patches(scans: list[np.ndarray]) -> np.ndarray:
    """``[scans, places, samples]``: small patches of each centre, in a few virtual coils."""
    centres = np.array([crop(kspace, _CENTRE) for kspace in scans], complex)
    coils = np.linalg.eigh(np.einsum("gahw,gbhw->ab", centres, centres.conj()))[1]
    centres = np.einsum("cv,gchw->gvhw", coils[:, -_VIRTUAL_COILS:].conj(), centres)
    kernel = np.minimum(_KERNEL, centres.shape[-2:]).tolist()
    windows = np.moveaxis(sliding_window_view(centres, kernel, (-2, -1)), 1, 3)  # type: ignore[call-overload]
    return windows.reshape(len(scans), -1, np.prod(windows.shape[3:]))


def _turns(parts: list[np.ndarray], calibration: np.ndarray) -> np.ndarray:
    """The phases that make neighbouring samples correlate as they do in the calibration.

    Those correlations come from the coils and the object's outline, so the calibration scan
    may have another contrast and phase.
    """
    patches = _patches([*parts, calibration])
    data, reference = patches[:-1], patches[-1]
    held = np.count_nonzero(reference, axis=1)
    reference = reference[held == held.max()]
    covariance = reference.T @ reference.conj()
    covariance += 1e-3 * covariance.diagonal().mean() * np.eye(len(covariance))
    patterns, pattern = np.unique(data.any(axis=0), axis=0, return_inverse=True)
    cost = np.zeros((len(parts), len(parts)), complex)
    for index, seen in enumerate(patterns):
        samples = data[:, pattern.ravel() == index][..., seen]
        weighted = samples @ np.linalg.inv(covariance[np.ix_(seen, seen)]).T
        cost += np.einsum("apn,bpn->ab", samples.conj(), weighted)
    np.fill_diagonal(cost, 0)
    best = np.linalg.eigh(cost)[1][:, 0]
    angles = np.angle(best * best[0].conj())
    return np.exp(1j * angles * (abs(angles) > _NEGLIGIBLE)).astype(np.complex64)


def _out_of_phase(parts: list[np.ndarray]) -> bool:
    """Whether turning one part makes k-space simpler, as the removal of a ghost does."""
    patches = _patches(parts)
    merged = patches.sum(axis=0)
    as_it_is = np.linalg.norm(merged, "nuc")
    ghosted = any(
        np.linalg.norm(merged + (np.exp(1j * angle) - 1) * part, "nuc")
        < 0.99 * as_it_is
        for part in patches[1:]
        for angle in (-0.5, -0.15, 0.15, 0.5, np.pi / 2)
    )
    # Opposite signs on alternate lines leave no ghost, but move the whole image.
    return ghosted or is_split(np.sum(parts, axis=0))
