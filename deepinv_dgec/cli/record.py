"""What a folder run wrote, and from which input, options and weights."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from deepinv_dgec.io import cfl
from deepinv_dgec.io.folders import RECORD_FOLDER, extension
from deepinv_dgec.io.read import locate, split_path

RECORD_FORMAT = 1
PACKAGED_WEIGHTS = Path(__file__).parents[1] / "models"


@dataclass(frozen=True)
class Record:
    r"""
    The record in an output folder, as one job sees it.

    Each output has an entry in a file of its own, so processes need no lock. An entry maps
    the digest of the output's contents to its recipe. It holds no names, which could be a patient's.

    :param pathlib.Path folder: the output folder.
    :param str recipe: the digest of this job's input, options and weights.
    """

    folder: Path
    recipe: str

    @classmethod
    def for_input(cls, folder: Path, source: Path, settings: str) -> Record:
        if not source.exists():
            raise ValueError("is a broken link; mend or remove it")
        return cls(folder, _digest_value([_digest_input(source), settings]))

    def lists(self, path: Path) -> bool:
        """Whether a run wrote this file, exactly as it is now."""
        return bool(self._verified(path))

    def is_current(self, path: Path) -> bool:
        """Whether this file is what this job would write."""
        return self.recipe in self._verified(path).values()

    def entries(self, files: Mapping[Path, bytes]) -> dict[Path, bytes]:
        """The files that enter outputs into the record, before these are put in place."""
        entries = {}
        for path, contents in files.items():
            # The old contents stay listed, in case the run dies before it replaces them.
            recipes = self._verified(path) | {_digest(contents): self.recipe}
            entry = {"format": RECORD_FORMAT, "recipes": recipes}
            entries[self._entry(path)] = json.dumps(entry).encode()
        return entries

    def _entry(self, path: Path) -> Path:
        name = os.path.relpath(path.parent.resolve() / path.name, self.folder.resolve())
        return self.folder / RECORD_FOLDER / f"{_digest(os.fsencode(name))}.json"

    def _verified(self, path: Path) -> dict[str, str]:
        """The part of an entry that matches the file. A damaged entry vouches for nothing."""
        try:
            entry = json.loads(self._entry(path).read_bytes())
            if entry["format"] != RECORD_FORMAT or not path.is_file():
                return {}
            digest = digest_file(path)
            return {digest: entry["recipes"][digest]}
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            return {}


def named_files(options: Mapping[str, Any]) -> dict[str, Path]:
    """The files that options name. Text may be a path, or else a name such as that of packaged weights."""
    return {
        name: locate(value)
        for name, value in options.items()
        if isinstance(value, Path) or (isinstance(value, str) and Path(value).is_file())
    }


def fingerprint(options: Mapping[str, Any]) -> str:
    """A digest of options, the contents of the files they name, this release and its weights."""
    return _digest_value(
        [
            {k: v for k, v in options.items() if not isinstance(v, Path)},
            {k: split_path(v)[1] for k, v in options.items() if isinstance(v, Path)},
            {k: _digest_input(path) for k, path in named_files(options).items()},
            [digest_file(p) for p in sorted(PACKAGED_WEIGHTS.rglob("*.safetensors"))],
            version("deepinv-dgec"),
        ]
    )


def with_headers(paths: Iterable[Path]) -> list[Path]:
    """The files behind some names: that of a cfl file stands for its header too."""
    return [
        file
        for path in paths
        for file in (cfl.pair(path) if extension(path) == ".cfl" else [path])
    ]


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def _digest_value(value: object) -> str:
    return _digest(json.dumps(value, sort_keys=True, default=str).encode())


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest_input(path: Path) -> list[str]:
    # It is for the reader to explain a missing header.
    return [digest_file(file) for file in with_headers([path]) if file.exists()]
