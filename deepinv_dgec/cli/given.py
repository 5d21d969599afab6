"""The slices, frames and sizes that options name."""

from __future__ import annotations

import re


def select_indices(text: str | None, count: int, kind: str = "slices") -> list[int]:
    """The slices or frames that a list such as ``1,4:8`` names, in ascending order."""
    indices, chosen = range(count), set[int]()
    try:
        for part in (":" if text is None else text).split(","):
            bounds = [int(n) if n.strip() else None for n in part.split(":")]
            chosen.update(
                indices[slice(*bounds)] if ":" in part else [indices[int(part)]]
            )
    except (ValueError, TypeError, IndexError):
        chosen = set()
    if not chosen:
        raise ValueError(
            f"--{kind} {text} does not fit {kind} 0 to {count - 1}; write it as 0, 0:10:2 or 1,4,9"
        )
    return sorted(chosen)


def parse_shape(text: str | None) -> tuple[int, int] | None:
    """The rows and columns in ``256``, ``256x192`` or ``256,192``."""
    if text is None:
        return None
    if not (found := re.fullmatch(r"\s*(\d+)(?:\s*[xX, ]\s*(\d+))?\s*", text)):
        raise ValueError(f"--shape {text} is no size; write it as 256 or 256x192")
    return int(found[1]), int(found[2] or found[1])
