"""Builders shared by the tests of the readers."""

import numpy as np
import pytest

from deepinv_dgec.io import open_scan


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
def read_scan():
    """Reads a whole file as ``[slices, frames, coils, H, W]``."""

    def read(path, **layout):
        with open_scan(path, **layout) as scan:
            kspace = np.stack([scan.read(i) for i in range(scan.shape[0])])
        assert kspace.shape == scan.shape and kspace.dtype == np.complex64
        return kspace

    return read
