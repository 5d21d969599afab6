"""Builders shared by the tests of the readers."""

import numpy as np
import pytest

from deepinv_dgec.io import open_scan
from deepinv_dgec.io.fourier import to_image


@pytest.fixture(scope="session")
def lines():
    """Makes the readouts of some lines of ``[coils, H, W]``, numbered from ``first``."""

    def make(kspace, which=None, first=0, **fields):
        which = range(kspace.shape[-1]) if which is None else which
        return [(kspace[..., i], {"line": i - first, **fields}) for i in which]

    return make


@pytest.fixture(scope="session")
def noise():
    """Makes unit noise ``[4, samples]``."""
    return lambda samples=2000: (
        np.random.default_rng(0).normal(size=(4, 2 * samples)).view(complex)
    )


@pytest.fixture(scope="session")
def spokes():
    """Makes golden-angle spokes ``[shots, 64, 2]`` for an image of 32x32."""

    def make(shots=10, first=0):
        angles = 1.9416 * np.arange(first, first + shots)[:, None]
        points = np.arange(-16, 16, 0.5) * np.exp(1j * angles)
        return np.stack([points.real, points.imag], -1).astype(np.float32)

    return make


@pytest.fixture(scope="session")
def measure(make_kspace):
    """Takes the samples ``[4, ...]`` of one object at points ``[..., 2]``, by a dense transform."""
    images = to_image(make_kspace(4, 32, 32))

    def sample(points):
        rows, columns = np.exp(
            -2j
            * np.pi
            * np.moveaxis(points, -1, 0)[..., None]
            * np.arange(-16, 16)
            / 32
        )
        samples = np.einsum("chw,...h,...w->c...", images, rows, columns, optimize=True)
        return samples.astype(np.complex64) / 32

    return sample


@pytest.fixture(scope="session")
def read_traced():
    """Reads a whole file: its scan, its k-space, and its points ``[slices, frames or 1, shots, samples, 2]``."""

    def read(path, **options):
        with open_scan(path, **options) as scan:
            kspace, points = (
                np.stack([part(i) for i in range(scan.shape[0])])
                for part in (scan.read, scan.read_trajectory)
            )
        assert kspace.shape == scan.shape and kspace.dtype == np.complex64
        return scan, kspace, points

    return read


@pytest.fixture(scope="session")
def read_scan():
    """Reads a whole file as ``[slices, frames, coils, H, W]``."""

    def read(path, **layout):
        with open_scan(path, **layout) as scan:
            kspace = np.stack([scan.read(i) for i in range(scan.shape[0])])
        assert kspace.shape == scan.shape and kspace.dtype == np.complex64
        return kspace

    return read
