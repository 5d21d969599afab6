"""Problems made by undersampling the fully sampled scan in a file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepinv_dgec.comparison.problem import Problem, against_full_scan
from deepinv_dgec.io.oversampling import remove_oversampling
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.scan.inputs import Array, as_tensor
from deepinv_dgec.scan.slices import in_slice, kept_size
from deepinv_dgec.scan.undersampling import undersample


@dataclass(frozen=True)
class Sampling:
    """The arguments of :func:`~deepinv_dgec.scan.undersample`."""

    acceleration: float
    kind: str = "lines"
    calibration: int | None = None
    seed: int = 0

    def __call__(self, kspace: Array) -> Tensor:
        return undersample(
            kspace,
            self.acceleration,
            seed=self.seed,
            kind=self.kind,
            calibration=self.calibration,
        )

    def __str__(self) -> str:
        return f"{self.kind} {self.acceleration:g}x"


def slice_problems(
    scan: RawScan, index: int, sampling: Sampling, frames: Iterable[int]
) -> Iterator[tuple[int, Problem]]:
    """Some frames of one slice of a Cartesian scan, each as a problem with its number. Empty ones are left out."""
    size = kept_size(scan)
    with in_slice(index if scan.shape[0] > 1 else None):
        full = as_tensor(remove_oversampling(scan.read(index), size[0]), "kspace")
        kspace = sampling(full)
    for frame in frames:
        if torch.any(full[frame]):
            problem = against_full_scan(
                "", "", str(sampling), kspace[frame], full[frame], size
            )
            yield frame, replace(problem, noise=scan.noise)
