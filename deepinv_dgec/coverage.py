"""Whether k-space is fully sampled. Scores and training targets share this rule, which needs no torch."""

from __future__ import annotations

import numpy as np

#: Integer raw data has some samples that are truly zero.
_MOST_MISSING = 0.05


def is_fully_sampled(masks: np.ndarray) -> bool:
    r"""
    Whether every frame that holds data gives an image without aliasing.

    Zero padding, partial Fourier and skipped corners blur but do not alias, so they may be missing.

    :param numpy.ndarray masks: boolean ``[frames, H, W]``, true where a sample was acquired.
    """
    masks = masks[masks.any(axis=(1, 2))]
    if not len(masks):
        return True
    spans, radii = [], []
    for used in (masks.any(axis=(0, 2)), masks.any(axis=(0, 1))):
        first, last = np.flatnonzero(used)[[0, -1]]
        offsets = np.arange(first, last + 1) - used.size // 2
        spans.append(slice(first, last + 1))
        radii.append(offsets / max(np.abs(offsets).max(), 1))
    masks = masks[:, spans[0], spans[1]]
    ellipse = np.hypot(radii[0][:, None], radii[1]) <= 1
    return bool(
        masks.any(axis=1).all()
        and masks.any(axis=2).all()
        and ((ellipse & ~masks).sum(axis=(1, 2)) <= _MOST_MISSING * ellipse.sum()).all()
    )
