"""Scans whose coils, masks, transform and noise come from other libraries, and not from the code that training uses."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import sigpy.mri
import torch
from deepinv.physics.generator import RandomMaskGenerator

from benchmarks.problems import subjects
from deepinv_dgec.comparison.problem import Problem

SUBJECTS, SIDE, COILS, SNR = 5, 320, 8, 40


def _masks(seed: int) -> dict[str, np.ndarray]:
    """sigpy's Poisson disc, and fastMRI's uniformly random lines around a centre of 8%."""
    size = SIDE, SIDE
    lines = RandomMaskGenerator(size, 4, rng=torch.Generator().manual_seed(seed))
    return {
        "Poisson disc 8x": sigpy.mri.poisson(size, 8, (24, 24), seed=seed) != 0,
        "random lines 4x": lines.step()["mask"][0, 0].numpy() != 0,
    }


def _phase(rng: np.random.Generator) -> np.ndarray:
    """A random polynomial of the second degree in each coordinate, as a poor shim leaves."""
    axis = np.linspace(-1, 1, SIDE)
    return np.polynomial.polynomial.polygrid2d(axis, axis, rng.normal(size=(3, 3)))


def birdcage_scans(folder: Path) -> Iterator[Problem]:
    """Two scans of one slice of each subject, with known maps, scored over all pixels."""
    maps = sigpy.mri.birdcage_maps((COILS, SIDE, SIDE), dtype=np.complex64)
    for seed, name, image in itertools.islice(subjects(folder, SIDE), SUBJECTS):
        rng, magnitude = np.random.default_rng(seed), image.abs() / image.abs().max()
        x = (magnitude.numpy() * np.exp(1j * _phase(rng))).astype(np.complex64)
        full = sigpy.fft(maps * x, axes=(-2, -1))
        sigma = float(np.mean(abs(full) ** 2) / 2 * 10 ** (-SNR / 10)) ** 0.5
        full += rng.normal(0, sigma, (*full.shape, 2)) @ [1, 1j]
        for sampling, mask in _masks(seed).items():
            yield Problem(
                f"birdcage, {COILS}-coil {sampling}",
                name,
                sampling,
                kspace=torch.from_numpy(full * mask),
                reference=magnitude,
                inside=torch.ones(SIDE, SIDE, dtype=torch.bool),
                mask=torch.from_numpy(mask),
                maps=torch.from_numpy(maps),
                sigma=sigma,
                truth=torch.from_numpy(x),
            )
