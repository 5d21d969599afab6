"""Training of the denoiser on a folder of images."""

from deepinv_dgec.training.loop import train

__all__ = ["train"]
