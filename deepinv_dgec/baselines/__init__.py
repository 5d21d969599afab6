"""The systems that the poster compares D-GEC with. Each is called as ``model(y, physics)``."""

from deepinv_dgec.baselines.amp import DAMP
from deepinv_dgec.baselines.base import Baseline
from deepinv_dgec.baselines.density import estimate_density
from deepinv_dgec.baselines.pds import PnPPDS
from deepinv_dgec.baselines.vamp import WhitenedVAMP
from deepinv_dgec.baselines.vdamp import DVDAMP, VDAMP

__all__ = [
    "DAMP",
    "DVDAMP",
    "VDAMP",
    "Baseline",
    "PnPPDS",
    "WhitenedVAMP",
    "estimate_density",
]
