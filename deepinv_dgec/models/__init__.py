"""The corr+corr denoiser, its networks and its weight files."""

from deepinv_dgec.models.corrcorr import CorrCorr
from deepinv_dgec.models.dncnn import DnCNN
from deepinv_dgec.models.subband_unet import SubbandUNet
from deepinv_dgec.models.weights import load_weights, save_weights

__all__ = ["CorrCorr", "DnCNN", "SubbandUNet", "load_weights", "save_weights"]
