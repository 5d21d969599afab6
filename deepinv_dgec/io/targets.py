"""Telling images that are fit to train on from aliased and misread ones."""

from __future__ import annotations

import numpy as np

from deepinv_dgec.coverage import is_fully_sampled
from deepinv_dgec.io.fourier import crop, to_image, to_kspace
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.layout import find_domain, peaks_in_middle
from deepinv_dgec.wording import option

#: Smaller images are not trained on.
MIN_SIDE = 16
_ALIASED = "is undersampled, so its images are aliased; use fully sampled scans"


def scan_images(scan: RawScan) -> np.ndarray:
    """The coils' root-sum-of-squares ``[n, H, W]`` of every slice and frame, without oversampling."""
    if scan.read_trajectory:
        raise ValueError("is non-Cartesian; reconstruct it, and train on its images")
    images = []
    for kspace in map(scan.read, range(scan.shape[0])):
        if _is_aliased(kspace):
            raise ValueError(_ALIASED)
        images.append(crop(_combined(kspace), scan.image_size or scan.shape[-2:]))
    return np.concatenate(images)


def check_not_zero_filled(images: np.ndarray, scan: RawScan) -> None:
    """Refuse images ``[slices, ..., H, W]`` that are just the inverse of undersampled k-space beside them."""
    if images.ndim < 3 or len(images) != scan.shape[0]:
        return
    kspace, stored = scan.read(len(images) // 2), images[len(images) // 2]
    if not _is_aliased(kspace):
        return
    plain, stored = crop(_combined(kspace), stored.shape[-2:]).ravel(), stored.ravel()
    if plain.size == stored.size and stored.any():
        plain, stored = (np.abs(x) / np.abs(x).max() for x in (plain, stored))
        if np.linalg.norm(plain - stored) < 0.02 * np.linalg.norm(stored):
            raise ValueError(_ALIASED)


def check_axes(shape: tuple[int, ...]) -> None:
    """Refuse an array whose first two axes look like an image's, while its last two do not."""
    short, long = sorted(shape[:2])
    if len(shape) > 2 and long <= 2 * short and 2 * min(shape[-2:]) < short:
        raise ValueError(
            f"has the shape {shape}, so its image axes seem to come first; save it as [..., H, W]"
        )


def check_images(images: np.ndarray) -> None:
    """Refuse an array ``[n, H, W]`` that is not of magnitudes or of fully sampled complex images."""
    if min(images.shape[1:]) < MIN_SIDE or not images.any():
        return
    is_complex = np.iscomplexobj(images)
    images = images / np.abs(images).max()
    brightest = images[np.linalg.norm(images, axis=(1, 2)).argmax()]
    domain, energy = find_domain(brightest[None]), np.square(np.abs(brightest))
    # A real array gets the benefit of the doubt, unless it peaks as the magnitude of k-space does.
    suspect = is_complex or all(peaks_in_middle(energy.sum(axis)) for axis in (0, 1))
    if domain == "kspace" or (suspect and domain != "image"):
        raise ValueError(
            "holds k-space, or else no clear images; save its reconstruction, or say what "
            f"it holds with {option('domain', 'kspace')} or {option('domain', 'image')}"
        )
    if is_complex:
        for image in images:
            # Zero filling leaves nothing but the FFT's rounding where no sample was taken.
            spectrum = np.abs(to_kspace(image))
            sampled = spectrum > 1e-6 * np.sqrt(np.square(spectrum).mean())
            centre = crop(sampled, [n // 2 for n in image.shape])
            if not is_fully_sampled(centre[None]):
                raise ValueError(_ALIASED)
    elif np.linalg.norm(np.minimum(images, 0)) > 0.3 * np.linalg.norm(images):
        raise ValueError(
            "holds signed values, such as phases or real and imaginary parts; save "
            "magnitudes or complex images"
        )


def _is_aliased(kspace: np.ndarray) -> bool:
    return not is_fully_sampled(np.count_nonzero(kspace, axis=1) > 0)


def _combined(kspace: np.ndarray) -> np.ndarray:
    return np.hypot.reduce(np.abs(to_image(kspace)), axis=1)
