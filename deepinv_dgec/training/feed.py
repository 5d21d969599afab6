"""The CPU's share of making examples, which worker processes can do ahead of the device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from deepinv_dgec.training.dataset import Stream, image_of
from deepinv_dgec.training.gaussian import gaussian_examples
from deepinv_dgec.training.raw import FullFrame, RawDraft
from deepinv_dgec.training.scans import Draft
from deepinv_dgec.training.targets import draw_target

#: By how many pixels a scan is wider than a patch, and how often.
MARGINS = {0: 0.25, 32: 0.35, 64: 0.25, 128: 0.15}
#: The share of the scans of full raw frames that keep their own coils and noise. The others get simulated ones.
RAW_SHARE = 0.5
#: Patches with Gaussian noise for each patch that fits into the scans. They become about a fifth of all.
GAUSSIAN_PATCHES = 2


def draft_scans(
    stream: Stream,
    count: int,
    size: int,
    least: int,
    rng: np.random.Generator,
    raw_share: float = RAW_SHARE,
) -> Draft | RawDraft:
    """Draft up to ``count`` square scans of one size: ``size``, or for small raw frames at least ``least``."""
    items = [stream.draw(rng) for _ in range(count)]
    if isinstance(items[0], FullFrame) and rng.random() < raw_share:
        side = min(size, min(items[0].image.shape[1:]) // 16 * 16)
        frames = [
            item
            for item in items
            if isinstance(item, FullFrame) and min(item.image.shape[1:]) >= side
        ]
        if side >= least and (draft := RawDraft.of(frames, side, rng)):
            return draft
    return Draft.of([draw_target(image_of(item), size, rng) for item in items], rng)


@dataclass
class Feed(IterableDataset):
    """Endless drafts of about ``pixels`` pixels, each with some patches that have Gaussian noise."""

    stream: Stream
    patch: int
    pixels: int
    seed: Sequence[int]

    def __iter__(self) -> Iterator[tuple[Draft | RawDraft, Tensor]]:
        worker = get_worker_info()
        rng = np.random.default_rng([*self.seed, worker.id if worker else 0])
        while True:
            size = self.patch + int(rng.choice(list(MARGINS), p=list(MARGINS.values())))
            count = max(1, round(self.pixels / size**2))
            draft = draft_scans(self.stream, count, size, self.patch, rng)
            patches = GAUSSIAN_PATCHES * draft.masks.numel() // self.patch**2
            images = [self.stream.image(rng) for _ in range(patches)]
            yield draft, gaussian_examples(images, self.patch, rng)

    def through(self, workers: int) -> Iterator[tuple[Draft | RawDraft, Tensor]]:
        """Iterate in that many other processes, or with none in this one."""
        # With a generator of its own, the loader leaves the global random state alone.
        return iter(
            DataLoader(self, None, num_workers=workers, generator=torch.Generator())
        )
