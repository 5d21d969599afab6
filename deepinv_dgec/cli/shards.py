"""Sharing work among the processes that ``torchrun`` starts. Without it, these do nothing."""

from __future__ import annotations

import os
from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")


def _launched() -> bool:
    # As torch.distributed.is_torchelastic_launched, without the seconds of importing torch.
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_first() -> bool:
    """Whether this is the process that speaks for all."""
    return not _launched() or os.environ["RANK"] == "0"


def working_device(name: str | None) -> str:
    """The device that ``--device`` names. By default, this process's GPU if there is one."""
    import torch

    if name in (None, "cuda") and torch.cuda.is_available():
        rank = int(os.environ["LOCAL_RANK"]) if _launched() else 0
        name = f"cuda:{rank % torch.cuda.device_count()}"
    try:
        return str(torch.ones(1, device=name or "cpu").device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(
            f"--device {name} is not available here; try --device cpu"
        ) from error


def join(items: list[T]) -> list[T]:
    """Meet the other processes, and take this one's share of ``items``."""
    if not _launched():
        return items
    from torch import distributed

    # The first to finish waits in `leave` for as long as the last one takes.
    distributed.init_process_group("gloo", timeout=timedelta(days=14))
    return items[distributed.get_rank() :: distributed.get_world_size()]


def leave(*counts: int) -> list[int]:
    """Wait for the others, and return ``counts`` summed over all.

    torchrun kills every process as soon as one fails, so none may exit before all are done.
    """
    if not _launched():
        return list(counts)
    import torch

    totals = torch.tensor(counts)
    torch.distributed.all_reduce(totals)
    torch.distributed.destroy_process_group()
    return totals.tolist()
