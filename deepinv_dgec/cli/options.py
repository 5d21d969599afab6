"""The options of every command that reads raw files."""

from __future__ import annotations

from typing import Annotated, Literal

from typer import Option

Variable = Annotated[
    str | None,
    Option(
        help="The array that holds k-space, in a file with several.", metavar="NAME"
    ),
]
Axes = Annotated[
    str | None,
    Option(
        help="The array's axes, such as xyc. x, y, z: k-space; c: coils; s: slices; t: time; "
        "e: echoes; a: averages; r: real and imaginary.",
        metavar="LETTERS",
    ),
]
Domain = Annotated[
    Literal["kspace", "corner", "alternating", "image"] | None,
    Option(
        help="Centred k-space, k-space with DC in the corner or with alternating signs, "
        "or coil images."
    ),
]
Force = Annotated[
    bool,
    Option(
        "--force",
        help="Read a file that was refused, where the refusal names this option.",
    ),
]
