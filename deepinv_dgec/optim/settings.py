"""Checks of the settings that users give to an algorithm."""

from __future__ import annotations

import math


def check_positive(at_most: float = math.inf, **values: float | None) -> None:
    """Refuse settings that are given, but are not finite positive numbers."""
    for name, value in values.items():
        if value is not None and not (0 < value <= at_most and math.isfinite(value)):
            limit = f" of at most {at_most}" if at_most < math.inf else ""
            raise ValueError(f"{name} must be a positive number{limit}, got {value}.")


def check_max_iter(max_iter: int) -> None:
    """Refuse a limit that allows no iteration."""
    if max_iter < 1:
        raise ValueError(f"max_iter must be at least 1, got {max_iter}.")
