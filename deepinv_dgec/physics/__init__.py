"""Wavelet-domain MRI physics, sampling masks, coil maps and noise."""

from deepinv_dgec.physics.coils import biot_savart_maps, birdcage_maps
from deepinv_dgec.physics.dynamic import DynamicMultiCoilMRI
from deepinv_dgec.physics.espirit import espirit_maps
from deepinv_dgec.physics.masks import (
    LineMaskGenerator,
    PointMaskGenerator,
    PoissonMaskGenerator,
)
from deepinv_dgec.physics.multiset import MultiSetMRI
from deepinv_dgec.physics.noise_estimation import (
    estimate_noise_covariance,
    estimate_sigma,
)
from deepinv_dgec.physics.problem import Problem
from deepinv_dgec.physics.subband_noise import SubbandNoise
from deepinv_dgec.physics.trajectories import radial_trajectory, spiral_trajectory
from deepinv_dgec.physics.trajectory_mri import TrajectoryMRI
from deepinv_dgec.physics.wavelet_mri import WaveletMRI
from deepinv_dgec.physics.whitening import mix_coils, whitening_matrix

__all__ = [
    "DynamicMultiCoilMRI",
    "LineMaskGenerator",
    "MultiSetMRI",
    "PointMaskGenerator",
    "PoissonMaskGenerator",
    "Problem",
    "SubbandNoise",
    "TrajectoryMRI",
    "WaveletMRI",
    "biot_savart_maps",
    "birdcage_maps",
    "espirit_maps",
    "estimate_noise_covariance",
    "estimate_sigma",
    "mix_coils",
    "radial_trajectory",
    "spiral_trajectory",
    "whitening_matrix",
]
