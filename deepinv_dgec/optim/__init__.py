"""The D-GEC algorithm and its parts."""

from deepinv_dgec.optim.dgec import (
    DGEC,
    DGECIteration,
    DGECResult,
    DGECState,
    DivergenceWarning,
)

__all__ = ["DGEC", "DGECIteration", "DGECResult", "DGECState", "DivergenceWarning"]
