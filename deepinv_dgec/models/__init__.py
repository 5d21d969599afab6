"""The corr+corr denoiser, its default network and its weight files."""

from deepinv_dgec.models.corrcorr import CorrCorr
from deepinv_dgec.models.subband_unet import SubbandUNet
from deepinv_dgec.models.weights import load_weights, save_weights

__all__ = ["CorrCorr", "SubbandUNet", "load_weights", "save_weights"]
