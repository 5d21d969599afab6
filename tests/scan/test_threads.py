import threading
from functools import partial

import pytest
import torch

from deepinv_dgec.scan.threads import side_by_side


@pytest.fixture(autouse=True)
def two_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    assert torch.get_num_threads() == 2
    torch.set_num_threads(before)


def test_tasks_overlap_and_keep_their_order():
    both, drawn = threading.Barrier(2, timeout=30), []

    def work(n):
        both.wait()
        return n, torch.get_num_threads()

    def tasks():
        for n in range(20):
            drawn.append(n)
            yield partial(work, n)

    results = side_by_side(tasks(), most=8)
    assert next(results) == (0, 1)
    assert len(drawn) == 5
    assert list(results) == [(n, 1) for n in range(1, 20)]
