"""Tuning-free accelerated MRI reconstruction for deepinv."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deepinv_dgec.models import CorrCorr
    from deepinv_dgec.optim import DGEC
    from deepinv_dgec.physics import WaveletMRI
    from deepinv_dgec.scan import prepare, reconstruct

__all__ = ["DGEC", "CorrCorr", "WaveletMRI", "prepare", "reconstruct"]

_HOMES = {
    "DGEC": "optim",
    "CorrCorr": "models",
    "WaveletMRI": "physics",
    "prepare": "scan",
    "reconstruct": "scan",
}


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `dgec --help` should not pay.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
