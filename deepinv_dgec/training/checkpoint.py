"""The state of a training run, kept so that the same run can be resumed and no other."""

from __future__ import annotations

import hashlib
import io
import os
import time
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from deepinv_dgec.io.atomic import write_files

CHECKPOINT_FORMAT = 2


def digest(tensors: Iterable[Tensor]) -> str:
    """A hash of the shapes, values and order of some tensors."""
    total = hashlib.sha256()
    for tensor in tensors:
        total.update(str(tuple(tensor.shape)).encode())
        total.update(tensor.numpy(force=True).tobytes())
    return total.hexdigest()


class Checkpoint:
    r"""
    The state of a run, in a file of tensors and plain values.

    :param pathlib.Path path: the file.
    :param dict settings: the options that a resumed run must repeat.
    :param dict contents: the :func:`digest` of each thing that the run reads, by its name.
    :param parts: the objects whose states are kept.
    """

    def __init__(
        self,
        path: Path,
        settings: dict[str, Any],
        contents: dict[str, str],
        **parts: Any,
    ) -> None:
        self.path, self.settings, self.contents = path, settings, contents
        self.parts, self.saved_at = parts, time.monotonic()

    def save(self, step: int) -> None:
        state = {name: part.state_dict() for name, part in self.parts.items()}
        state |= {"format": CHECKPOINT_FORMAT, "step": step}
        state |= {"settings": self.settings, "contents": self.contents}
        torch.save(state, buffer := io.BytesIO())
        write_files({self.path: buffer.getvalue()})
        self.saved_at = time.monotonic()

    def restore(self) -> int:
        """Load the file if there is one, and return the number of steps that are done."""
        if not os.path.lexists(self.path):
            return 0
        try:
            state = dict(torch.load(self.path, map_location="cpu", weights_only=True))
            version, settings = int(state["format"]), dict(state["settings"])
        except Exception as error:
            raise ValueError(
                f"{self.path} is not a checkpoint of `dgec train`. Move it away."
            ) from error
        if version > CHECKPOINT_FORMAT:
            raise ValueError(
                f"{self.path} was written by a newer deepinv-dgec. Upgrade to resume it."
            )
        self._check_settings(settings)
        self._check_contents(state.get("contents"))
        for name, part in self.parts.items():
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
