"""Fixtures shared by all tests."""

from __future__ import annotations

import os
from pathlib import Path

import pytest
import torch


@pytest.fixture
def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def rng(device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(0)


@pytest.fixture(scope="session")
def real_data() -> Path:
    """The folder of real scans, which are not ours to distribute."""
    if not os.environ.get("DGEC_DATA"):
        pytest.skip("DGEC_DATA does not name a folder of real scans")
    return Path(os.environ["DGEC_DATA"])
