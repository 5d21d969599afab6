"""Training of the denoiser on a folder of images."""

from deepinv_dgec.training.loop import train
from deepinv_dgec.training.poster_task import PosterDenoiser

__all__ = ["PosterDenoiser", "train"]
