"""The images and the networks of the poster's experiments."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from deepinv_dgec import CorrCorr
from deepinv_dgec.io.fourier import crop
from deepinv_dgec.io.images import list_images, read_images
from deepinv_dgec.scan.evaluation import compare
from deepinv_dgec.training import PosterDenoiser, train

HOLD_OUT = ("ms20*", "prostatex0001_t2_cor*", "crc_abdomen_t2_b*", "cardiac_n07*")
N_TEST = 10
#: Layers of every DnCNN.
DEPTH = 14


@dataclass(frozen=True)
class Setup:
    """The options of the command line."""

    data: Path
    cache: Path
    hold_out: Sequence[str]
    steps: int
    only: str = ""
    figures: Path | None = None

    @classmethod
    def of(cls, args: Namespace) -> Setup:
        cache = args.cache or Path("build/poster")
        return cls(args.data, cache, args.hold_out, args.steps, args.only, args.figures)

    def test_images(self, size: int) -> Tensor:
        """Ten slices, evenly spaced through the test folder."""
        slices = [
            x for p in list_images(self.data / "test").files for x in read_images(p)
        ]
        return _crop(slices[:: max(1, len(slices) // N_TEST)][:N_TEST], size)

    def validation_images(self, size: int) -> Tensor:
        """The middle slice of one file per hold-out pattern."""
        paths, slices = list_images(self.data / "train").files, []
        for pattern in self.hold_out:
            if not (matches := [path for path in paths if path.match(pattern)]):
                raise ValueError(f"no training file matches --hold-out {pattern}.")
            volume = read_images(matches[0])
            slices.append(volume[len(volume) // 2])
        return _crop(slices, size)

    def network(self, denoiser: PosterDenoiser | None) -> CorrCorr:
        """The packaged network, or a DnCNN, which is trained if the cache lacks it."""
        if denoiser is None:
            return CorrCorr()
        noise = denoiser.deviations or [denoiser.levels]
        name = "_".join(map(str, [denoiser.kind, *noise, self.steps]))
        path = self.cache / f"{name}.safetensors"
        if not path.exists():
            print(f"training {path}", file=sys.stderr)
            train(
                self.data / "train",
                path,
                denoiser=replace(denoiser, depth=DEPTH),
                steps=self.steps,
                batch_size=4,
                learning_rate=2e-3,
                hold_out=self.hold_out,
                progress=False,
            )
        return CorrCorr(pretrained=path)


def _crop(slices: Sequence[object], size: int) -> Tensor:
    """The central squares, ``[B,1,size,size]``, each with a peak of one."""
    images = [torch.as_tensor(x).abs() for x in slices]
    if not images or any(min(x.shape) < size for x in images):
        raise ValueError(f"--data must hold images of at least {size} by {size}.")
    crops = [crop(x, (size, size)) for x in images]
    return torch.stack([x / x.max() for x in crops])[:, None]


def score(images: Tensor, truth: Tensor) -> list[float]:
    """Mean PSNR and SSIM of a batch's real parts, over all pixels."""
    everywhere = torch.ones_like(truth[0, 0], dtype=torch.bool)
    rows = [compare(x[0], t[0], everywhere) for x, t in zip(images, truth, strict=True)]
    return [sum(row[key] for row in rows) / len(rows) for key in ("psnr", "ssim")]
