"""The ``dgec`` command.

Commands import torch, NumPy and the like inside their functions, so that ``--help`` is quick.
"""

from __future__ import annotations

import gc
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from deepinv_dgec.cli.compare import compare
from deepinv_dgec.cli.demo import demo
from deepinv_dgec.cli.messages import USER_ERRORS, complain
from deepinv_dgec.cli.reconstruct import reconstruct
from deepinv_dgec.cli.train import train
from deepinv_dgec.wording import command_line

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command()(demo)
app.command()(reconstruct)
app.command()(compare)
app.command()(train)


@app.callback(invoke_without_command=True)
def _dgec(
    context: typer.Context,
    show_version: Annotated[
        bool, typer.Option("--version", help="Show the version.")
    ] = False,
) -> None:
    """Tuning-free reconstruction of accelerated MRI."""
    if show_version or context.invoked_subcommand is None:
        typer.echo(version("deepinv-dgec") if show_version else context.get_help())
        raise typer.Exit


def main(args: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    try:
        with command_line():
            return app(args, prog_name="dgec", standalone_mode=False) or 0
    except typer.TyperException as error:
        complain(f"{error.format_message()} (see --help)")
        return error.exit_code
    except USER_ERRORS as error:
        complain(error)
        return 1


def run() -> int:
    """:func:`main`, as the whole of a process."""
    # Searching the objects of torch and deepinv for cycles, during the imports and at exit, takes over a second.
    gc.set_threshold(200_000)
    try:
        return main()
    finally:
        gc.freeze()
