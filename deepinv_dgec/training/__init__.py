"""Training of the networks on a folder of images or raw scans."""

from deepinv_dgec.training.denoiser import train
from deepinv_dgec.training.error_map import train_error_map
from deepinv_dgec.training.poster_task import PosterDenoiser

__all__ = ["PosterDenoiser", "train", "train_error_map"]
