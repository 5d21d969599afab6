"""The processes that ``torchrun`` starts. Without it there is one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel


@dataclass(frozen=True)
class Team:
    """This process's place among those that train one network. The first validates, writes and speaks for all."""

    rank: int = 0
    size: int = 1
    device: torch.device | None = None

    def together(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients averaged over the processes."""
        return module if self.size == 1 else DistributedDataParallel(module)

    def gather(self, value: float) -> list[float]:
        """Each process's value."""
        if self.size == 1:
            return [value]
        values = torch.zeros(self.size, dtype=torch.float64, device=self.device)
        values[self.rank] = value
        distributed.all_reduce(values)
        return values.tolist()


@contextmanager
def joined(device: torch.device) -> Iterator[Team]:
    """Meet the other processes. A group that the caller has set up is used as it is."""
    if not distributed.is_available():
        yield Team()
        return
    start = distributed.is_torchelastic_launched() and not distributed.is_initialized()
    if start:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # Surveying a large folder can take one machine much longer than another.
        backend = distributed.get_default_backend_for_device(device)
        distributed.init_process_group(backend, timeout=timedelta(hours=6))
    try:
        if distributed.is_initialized():
            yield Team(distributed.get_rank(), distributed.get_world_size(), device)
        else:
            yield Team()
    finally:
        if start:
            distributed.destroy_process_group()
