"""The iteration's constants, and checks of the settings that users give to an algorithm."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

Params = Mapping[str, Any]

#: The defaults of ``params_algo``. They set how fast the image is reached, hardly the image itself.
PARAMS: Params = MappingProxyType(
    {
        # Share of each proposal that is taken.
        "stepsize": 0.88,
        # Share of the previous move that is repeated.
        "momentum": 0.13,
        # The step of a subband is at most this times 1 - alpha.
        "cap": 4.5,
        # The iteration after which the steps fade.
        "fade_after": 16,
        # Factor on the steps each time the gap between the stages grows.
        "brake": 0.7,
        # Stop once an iteration's squared change is below this share of the predicted squared error.
        "tolerance": 0.027,
        # Conjugate-gradient steps per iteration, in an ordinary scan with several coils.
        "cg_steps": 3,
        # Whether the packaged network may run in bfloat16, where the hardware gains from it.
        "bfloat16": True,
    }
)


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


def merged_params(given: Params | None) -> dict[str, Any]:
    """The defaults with a user's changes. Each value is a number, or a list with one for each iteration."""
    params = {**PARAMS, **(given or {})}
    if unknown := set(params) - set(PARAMS):
        raise ValueError(
            f"params_algo has no {', '.join(sorted(unknown))}. It takes {', '.join(PARAMS)}."
        )
    for name, values in params.items():
        for value in values if isinstance(values, Iterable) else [values]:
            if value != 0 or name not in ("momentum", "tolerance", "bfloat16"):
                check_positive(**{name: value})
    return params
