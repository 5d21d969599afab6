"""The slices that an option names."""

from __future__ import annotations


def select_slices(text: str | None, count: int) -> list[int]:
    """The indices that a list such as ``1,4:8`` names, in ascending order."""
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
            f"--slices {text} does not fit slices 0 to {count - 1}; write it as 0, 0:10:2 or 1,4,9"
        )
    return sorted(chosen)
