"""Reconstructing several slices at once, which uses a processor's cores better than sharing each slice among them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")


def side_by_side(tasks: Iterable[Callable[[], T]], most: int) -> Iterator[T]:
    """
    Yield the results of ``tasks`` in order, running up to ``most`` at once on shares of torch's threads.

    The calling thread draws each task only shortly before it starts, so it can read files as it goes.
    """
    cores = torch.get_num_threads()
    workers = min(most, cores)
    if workers <= 1:
        yield from (task() for task in tasks)
        return
    pool = ThreadPoolExecutor(
        workers, initializer=torch.set_num_threads, initargs=(cores // workers,)
    )
    running: deque[Future[T]] = deque()
    try:
        for task in tasks:
            running.append(pool.submit(task))
            # Some tasks wait in the queue, so that a slow slice leaves no worker idle.
            if len(running) > 2 * workers:
                yield running.popleft().result()
        yield from (future.result() for future in running)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
