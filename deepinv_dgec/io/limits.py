"""Size limits, checked on what a header claims before any memory is taken."""

from __future__ import annotations

import math
from collections.abc import Sequence

#: Most samples along one axis.
MAX_AXIS = 2**14
#: Most samples held at once: a slice with its frames, or an array that is loaded whole.
MAX_LOADED = 2**31
#: Most samples in one scan.
MAX_SCAN = 2**35
#: Most readouts in an ISMRMRD file.
MAX_READOUTS = 2**23


def check_size(
    shape: Sequence[int], limit: int, what: str, longest: int = MAX_AXIS
) -> None:
    """Refuse a ``shape`` that is empty, or past ``limit`` in all or ``longest`` along an axis."""
    shape = [int(n) for n in shape]
    size = "x".join(map(str, shape))
    if min(shape, default=1) < 1:
        raise ValueError(f"{what} is empty ({size}); export the file again")
    if math.prod(shape) > limit or max(shape, default=1) > longest:
        raise ValueError(
            f"{what} of {size} is past the limit of {limit:,} samples and "
            f"{longest:,} along an axis; check the file's header, or split the file"
        )


def check_total(count: float, limit: int, unit: str) -> None:
    """Refuse a file that claims more than ``limit`` of something."""
    if count > limit:
        raise ValueError(
            f"claims {count:,.0f} {unit}, past the limit of {limit:,}; check the "
            "file's header, or split the file"
        )
