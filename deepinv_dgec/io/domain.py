"""Telling centred k-space from k-space with DC in the corner, and from coil images."""

from __future__ import annotations

import numpy as np

from deepinv_dgec.io.fourier import crop, to_image, to_kspace
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.layout import find_domain, shifted_axes

DOMAINS = ("kspace", "corner", "image")


def to_centred_kspace(scan: RawScan, domain: str | None, volume: bool) -> None:
    r"""
    Make a scan read centred k-space, whatever its array holds.

    :param RawScan scan: changed in place.
    :param str domain: one of :data:`DOMAINS`, or ``None`` to infer it from the data.
    :param bool volume: whether the slices are the partitions of a 3-D scan.
    """
    if domain not in (None, *DOMAINS):
        raise ValueError(f"unknown domain '{domain}'; use one of {', '.join(DOMAINS)}")
    if domain == "kspace":
        return
    read, slices = scan.read, scan.shape[0]
    middle_first = sorted(range(slices), key=lambda index: abs(index - slices // 2))
    probe = next((k for k in map(read, middle_first) if k.any()), None)
    if probe is None:
        raise ValueError("holds nothing but zeros; check how it was exported")
    probe = probe[np.abs(probe).max(axis=(1, 2, 3)).argmax()]
    probe = probe / np.abs(probe).max()
    domain = domain or _guess(probe)
    if domain != "kspace" and volume:
        raise ValueError(
            "3-D data must be k-space with DC in the centre; transform or shift it, or "
            "pass --domain kspace if it is"
        )
    ramp = _centring_ramp(np.fft.fftshift(probe, (-2, -1))) if domain == "corner" else 1

    def read_kspace(index: int) -> np.ndarray:
        data = read(index)
        if domain == "image":
            data = to_kspace(data)
        elif domain == "corner":
            data = np.fft.fftshift(data, (-2, -1)) * ramp
        return _without_rounding(data)

    scan.read, scan.from_images = read_kspace, domain == "image"
    if domain != "kspace":
        found = "coil images" if domain == "image" else "k-space with DC in the corner"
        scan.notes.append(f"took it as {found} (--domain {domain})")


def _guess(probe: np.ndarray) -> str:
    domain = find_domain(probe)
    if domain is None:
        raise ValueError(
            "its array looks like neither Cartesian k-space nor coil images, and radial "
            "or spiral data is not supported; check --axes, or say what it is with "
            "--domain kspace or --domain image"
        )
    if domain != "kspace":
        return "image" if domain == "image" else "kspace"
    if len(shifted := shifted_axes(probe)) == 1:
        raise ValueError(
            "its k-space peaks on an edge, neither in the centre nor in the corner; shift "
            "or zero-pad it, or pass --domain kspace or --domain corner"
        )
    return "corner" if shifted else "kspace"


def _without_rounding(kspace: np.ndarray) -> np.ndarray:
    """Restore the zeros of unsampled points, which a trip through an FFT turns into 1e-8s."""
    magnitude = np.abs(kspace).max(axis=1, keepdims=True).astype(float)
    rms = np.sqrt(np.square(magnitude).mean(axis=(2, 3), keepdims=True))
    kspace *= magnitude > 2e-6 * rms
    return kspace


def _centring_ramp(kspace: np.ndarray) -> np.ndarray:
    """The phase that moves the object to the middle, if a plain ``fft2`` left it split."""
    height, width = kspace.shape[-2:]
    rows, columns = (
        np.exp(2j * np.pi * (np.arange(n) - n // 2) * (n // 2) / n)
        for n in (height, width)
    )
    ramps = [np.outer(rows, columns).astype(np.complex64), np.ones((), np.complex64)]
    middle = (height // 2, width // 2)
    return max(
        ramps, key=lambda r: float(np.linalg.norm(crop(to_image(kspace * r), middle)))
    )
