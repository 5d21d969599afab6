"""The D-GEC algorithm and its parts."""

from deepinv_dgec.optim.dgec import DGEC, DGECIteration, DGECResult, DivergenceWarning
from deepinv_dgec.optim.error import ErrorModel, LearntErrorModel
from deepinv_dgec.optim.iteration import State, initial_state, step
from deepinv_dgec.optim.watch import DGECState

__all__ = [
    "DGEC",
    "DGECIteration",
    "DGECResult",
    "DGECState",
    "DivergenceWarning",
    "ErrorModel",
    "LearntErrorModel",
    "State",
    "initial_state",
    "step",
]
