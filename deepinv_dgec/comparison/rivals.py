"""BART's and sigpy's l1-wavelet reconstructions, on ``[N, H, W]`` k-space."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from deepinv_dgec.io import cfl, read_array
from deepinv_dgec.scan import zero_filled
from deepinv_dgec.scan.sampling import calibration_region, find_mask

#: BART's dimensions for sets, coils, rows and columns.
_DIMS = 4, 3, 0, 1


#: An array, and the dimension of BART that takes each of its axes.
Placed = tuple[Tensor, Sequence[int]]


def has_bart() -> bool:
    return shutil.which("bart") is not None


def check_bart() -> None:
    if not has_bart():
        raise ValueError("BART is not installed; run 'apt-get install bart'.")


def bart(
    command: str, inputs: Sequence[Placed], *outputs: Sequence[int]
) -> list[Tensor]:
    """
    Run a BART tool, and return each of its outputs with the given dimensions as its axes.

    ``{0}`` in the command stands for the first input's file, and so on. The other files follow at its end.
    """
    check_bart()
    with tempfile.TemporaryDirectory() as folder:
        stems = [Path(folder, str(i)) for i in range(len(inputs) + len(outputs))]
        for stem, (array, dims) in zip(stems, inputs, strict=False):
            cfl.write(stem, array.numpy(), dims)
        words = [word.format(*stems) for word in command.split()]
        rest = [stem for i, stem in enumerate(stems) if f"{{{i}}}" not in command]
        done = subprocess.run(["bart", *words, *rest], capture_output=True)
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip()[-200:]
            raise ValueError(f"'bart {words[0]}' failed on this scan: {reason}")
        results = [read_array(stem, ["result"]) for stem in stems[len(inputs) :]]
    return [_arranged(*pair) for pair in zip(results, outputs, strict=True)]


def _arranged(array: np.ndarray, dims: Sequence[int]) -> Tensor:
    x = torch.from_numpy(array)[(..., *[None] * (16 - array.ndim))]
    return x.movedim(tuple(dims), tuple(range(len(dims)))).flatten(len(dims) - 1)


def _bart(command: str, *arrays: Tensor) -> Tensor:
    """Run a BART tool on ``[..., N, H, W]`` arrays. The result is ``[sets, N, H, W]``."""
    return bart(command, [(x, _DIMS[-x.ndim :]) for x in arrays], _DIMS)[0]


def _scale(kspace: Tensor) -> float:
    """Both rivals get data whose image peaks at 1, so that units do them no harm."""
    return float(zero_filled(kspace).max())


def _for_bart(kspace: Tensor, scale: float) -> Tensor:
    """Scale k-space, and undo the one pixel by which BART shifts the image along a side of odd length."""
    rows, columns = (
        (torch.arange(n) - n // 2) / n * (n % 2) for n in kspace.shape[-2:]
    )
    return kspace / scale * torch.exp(2j * torch.pi * (rows[:, None] + columns))


def ecalib(kspace: Tensor, sets: int = 1) -> Tensor:
    """BART's ESPIRiT maps ``[sets, N, H, W]``."""
    return _bart(f"ecalib -m {sets}", _for_bart(kspace, _scale(kspace)))


def pics(kspace: Tensor, maps: Tensor, weight: float, iterations: int = 100) -> Tensor:
    """BART's images ``[sets, H, W]``."""
    scale = _scale(kspace)
    return (
        _bart(
            f"pics -S -e -i {iterations} -R W:3:0:{weight:g}",
            _for_bart(kspace, scale),
            maps,
        )[:, 0]
        * scale
    )


def sigpy_maps(kspace: Tensor) -> Tensor:
    """sigpy's ESPIRiT maps ``[N, H, W]``, from the square that is really fully sampled."""
    from sigpy.mri.app import EspiritCalib  # Importing sigpy takes over a second.

    block = kspace[0][calibration_region(kspace, find_mask(kspace))]
    width = min(block.shape)
    data = (kspace / _scale(kspace)).numpy()
    return torch.from_numpy(EspiritCalib(data, width, crop=0.8, show_pbar=False).run())


def sigpy_l1(
    kspace: Tensor, maps: Tensor, weight: float, iterations: int = 100
) -> Tensor:
    """sigpy's image ``[H, W]``."""
    from sigpy.mri.app import L1WaveletRecon

    scale, state = _scale(kspace), np.random.get_state()
    np.random.seed(0)  # its step size comes from a randomly started power iteration
    try:
        app = L1WaveletRecon(
            (kspace / scale).numpy(),
            maps.numpy(),
            weight,
            max_iter=iterations,
            show_pbar=False,
        )
        return torch.from_numpy(app.run()) * scale
    finally:
        np.random.set_state(state)
