"""The state of a training run, kept so that the same run can be resumed and no other."""

from __future__ import annotations

import hashlib
import io
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from deepinv_dgec.io.atomic import write_files

CHECKPOINT_FORMAT = 2


def digest(items: Iterable[Tensor | str]) -> str:
    """A hash of the shapes, values and order of some tensors, or of other hashes."""
    total = hashlib.sha256()
    for item in items:
        if isinstance(item, str):
            total.update(item.encode())
        else:
            total.update(str(tuple(item.shape)).encode())
            total.update(item.numpy(force=True).tobytes())
    return total.hexdigest()


def read_checkpoint(path: Path) -> dict[str, Any]:
    """All that a checkpoint holds, or nothing if there is none."""
    if not os.path.lexists(path):
        return {}
    try:
        state = dict(torch.load(path, map_location="cpu", weights_only=True))
        version, state["settings"] = int(state["format"]), dict(state["settings"])
    except Exception as error:
        raise ValueError(
            f"{path} is not a checkpoint of `dgec train`. Move it away."
        ) from error
    if version > CHECKPOINT_FORMAT:
        raise ValueError(
            f"{path} was written by a newer deepinv-dgec. Upgrade to resume it."
        )
    return state


class Checkpoint:
    r"""
    The state of a run, in a file of tensors and plain values.

    :param pathlib.Path path: the file.
    :param dict settings: the options that a resumed run must repeat.
    :param dict contents: the :func:`digest` of each thing that the run reads, by its name.
    """

    def __init__(
        self,
        path: Path,
        settings: dict[str, Any],
        contents: dict[str, str],
    ) -> None:
        self.path, self.settings, self.contents = path, settings, contents

    def save(self, step: int, parts: dict[str, Any]) -> None:
        """Write the number of steps that are done, and the states of the ``parts``."""
        state = {name: part.state_dict() for name, part in parts.items()}
        state |= {"format": CHECKPOINT_FORMAT, "step": step}
        state |= {"settings": self.settings, "contents": self.contents}
        torch.save(state, buffer := io.BytesIO())
        write_files({self.path: buffer.getvalue()})

    def restore(self, parts: dict[str, Any]) -> int:
        """Load the file if there is one, and return the number of steps that are done."""
        if not (state := read_checkpoint(self.path)):
            return 0
        self._check_settings(state["settings"])
        self._check_contents(state.get("contents"))
        for name, part in parts.items():
            # Format 1 kept no best weights.
            if name in state:
                part.load_state_dict(state[name])
        return state["step"]

    def _check_settings(self, settings: dict[str, Any]) -> None:
        for name in settings | self.settings:
            value, wanted = (s.get(name, "default") for s in (settings, self.settings))
            if value != wanted:
                raise ValueError(
                    f"{self.path} holds a run with {name} {value}, not {wanted}. "
                    "Repeat its options and images to resume it, or name another output."
                )

    def _check_contents(self, contents: dict[str, str] | None) -> None:
        if contents is None:
            warnings.warn(
                f"{self.path} is of format 1, which records only how many images it was trained on. "
                "That number agrees, so the run resumes on the images that are there now.",
                stacklevel=1,
            )
        for name, value in (contents or {}).items():
            if value != self.contents.get(name):
                raise ValueError(
                    f"{self.path} holds a run with other {name}. "
                    "Restore them to resume it, or name another output."
                )
