import numpy as np
import pytest


@pytest.fixture
def kspace(tmp_path, monkeypatch, make_kspace):
    """A full scan, saved as ``k.npy`` in a new working folder."""
    monkeypatch.chdir(tmp_path)
    np.save("k.npy", kspace := make_kspace(4, 32, 32))
    return kspace
