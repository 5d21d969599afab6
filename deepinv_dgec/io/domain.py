"""Telling centred k-space from its other forms, and from coil images."""

from __future__ import annotations

import numpy as np

from deepinv_dgec.io.fourier import to_image, to_kspace
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.layout import energy_profile, find_domain, shifted_axes
from deepinv_dgec.wording import option

#: What an array may hold.
DOMAINS = {
    "kspace": "centred k-space",
    "corner": "k-space with DC in the corner",
    "alternating": "k-space with alternating signs",
    "image": "coil images",
}


def to_centred_kspace(
    scan: RawScan, domain: str | None, volume: bool, presumed: bool = False
) -> None:
    r"""
    Make a scan read centred k-space, whatever its array holds.

    :param RawScan scan: changed in place.
    :param str domain: one of :data:`DOMAINS`, or ``None`` to infer it from the data.
    :param bool volume: whether the slices are the partitions of a 3-D scan.
    :param bool presumed: take it as k-space, and do not refuse it, where that is unclear.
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
    domain = domain or guess_domain(probe, presumed)
    if domain != "kspace" and volume:
        raise ValueError(
            f"3-D data must be centred k-space, not {DOMAINS[domain]}; transform or "
            f"shift it, or pass {option('domain', 'kspace')} if it is"
        )
    # A plain fft2 of a centred image leaves the signs alternating as well.
    alternating = domain == "alternating" or (
        domain == "corner"
        and _middle_to_edge(np.fft.fftshift(probe, (-2, -1))).prod() < 1
    )
    ramp = np.outer(*map(_half_turns, probe.shape[-2:]))

    def read_kspace(index: int) -> np.ndarray:
        data = read(index)
        if domain == "image":
            data = to_kspace(data)
        elif domain == "corner":
            data = np.fft.fftshift(data, (-2, -1))
        return _without_rounding(data * ramp if alternating else data)

    scan.read, scan.from_images = read_kspace, domain == "image"
    if domain != "kspace":
        scan.notes.append(f"took it as {DOMAINS[domain]} ({option('domain', domain)})")


def is_split(kspace: np.ndarray) -> bool:
    """Whether the object lies across the image's edges and leaves its middle empty."""
    ratios = _middle_to_edge(kspace)
    return bool(ratios.min() < 0.15 or ratios.prod() < 0.25)


def guess_domain(probe: np.ndarray, presumed: bool = False) -> str:
    """What a non-zero ``[coils, H, W]`` clearly holds, or a refusal."""
    probe = probe / np.abs(probe).max()
    found, shifted = find_domain(probe), shifted_axes(probe)
    if found == "flat" or (found is None and presumed):
        return "kspace"
    if found == "image":
        return found
    if found is None:
        likely = "corner" if len(shifted) == 2 else "kspace"
        raise ValueError(
            "its array is not clearly Cartesian k-space or coil images, and data transformed "
            "along one axis only is not supported; give radial or spiral data a "
            f"{option('trajectory')}, check "
            f"{option('axes')}, or say what it is with "
            f"{option('domain', likely)} or {option('domain', 'image')}"
        )
    if len(shifted) == 2:
        return "corner"
    if shifted:
        raise ValueError(
            "its k-space peaks on an edge, neither in the centre nor in the corner; shift "
            f"or zero-pad it, or pass {option('domain', 'kspace')} if it is half an echo"
        )
    if is_split(probe):
        if _middle_to_edge(probe).max() < 0.4:
            return "alternating"
        raise ValueError(
            "its image is split across an edge, as when the signs of k-space alternate; "
            f"pass {option('domain', 'alternating')} if they do along both axes, undo it "
            f"if along one, or pass {option('domain', 'kspace')} to keep the split"
        )
    return "kspace"


def _without_rounding(kspace: np.ndarray) -> np.ndarray:
    """Restore the zeros of unsampled points, which a trip through an FFT turns into 1e-8s."""
    magnitude = np.abs(kspace).max(axis=1, keepdims=True).astype(float)
    rms = np.sqrt(np.square(magnitude).mean(axis=(2, 3), keepdims=True))
    kspace *= magnitude > 2e-6 * rms
    return kspace


def _half_turns(n: int) -> np.ndarray:
    """The phases along an axis of k-space that move the image from its edge to its middle."""
    turns = (np.arange(n) - n // 2) * (n // 2) / n
    return np.exp(2j * np.pi * turns).astype(np.complex64)


def _middle_to_edge(kspace: np.ndarray) -> np.ndarray:
    """Per axis, the image's energy in its middle over that at the dimmer of its two edges."""
    image, ratios = to_image(kspace), []
    for axis in (-2, -1):
        profile = energy_profile(image, axis) + 1e-12
        middle, band = len(profile) // 2, max(len(profile) // 32, 1)
        edge = min(profile[:band].mean(), profile[-band:].mean())
        ratios.append(profile[middle - band : middle + band].mean() / edge)
    return np.array(ratios)
