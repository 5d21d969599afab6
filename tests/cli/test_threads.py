import threading
import warnings
from functools import partial

import pytest
import torch

from deepinv_dgec.cli.messages import attributed, plain_warnings
from deepinv_dgec.cli.threads import side_by_side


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


def test_warnings_and_refusals_name_their_own_slice(capsys):
    both = threading.Barrier(2, timeout=30)

    def work(n):
        with attributed(f"slice {n}: "):
            both.wait()
            warnings.warn("odd", RuntimeWarning, stacklevel=1)
            if n:
                raise ValueError("bad")

    with pytest.raises(ValueError, match=r"^slice 1: bad"), plain_warnings("a.h5"):
        list(side_by_side((partial(work, n) for n in range(2)), most=2))
    lines = sorted(capsys.readouterr().err.splitlines())
    assert lines == [f"warning: a.h5: slice {n}: odd" for n in range(2)]
