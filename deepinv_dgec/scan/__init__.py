"""From raw k-space to an image: what was sampled, calibration and reconstruction."""

from deepinv_dgec.scan.evaluation import scores, zero_filled
from deepinv_dgec.scan.pipeline import (
    Reconstruction,
    estimate_maps,
    prepare,
    reconstruct,
)
from deepinv_dgec.scan.undersampling import undersample

__all__ = [
    "Reconstruction",
    "estimate_maps",
    "prepare",
    "reconstruct",
    "scores",
    "undersample",
    "zero_filled",
]
