"""What a killed ``dgec reconstruct`` leaves behind."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from deepinv_dgec.io.fourier import to_kspace

#: Dies where the first slice would be solved, when all that is spooled has been written.
DYING = """
import os, signal, sys
from deepinv_dgec.cli import main, worker

def load(self):
    pass

def solve(self, job, scan, *_):
    scan.read(0)
    os.kill(os.getpid(), signal.SIGKILL)

worker.Worker.load, worker.Worker._solve = load, solve
main(sys.argv[1:])
"""


@pytest.mark.parametrize("axes", ["scxy", "zcxy"])
def test_no_copy_of_kspace_is_left(tmp_path, make_kspace, axes):
    volume = to_kspace(np.hanning(8)[:, None, None, None] * make_kspace(), [0])
    np.savez_compressed(tmp_path / "k.npz", kspace=volume)
    command = ["reconstruct", "k.npz", "x.npy", "--axes", axes]
    done = subprocess.run(
        [sys.executable, "-c", DYING, *command],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    )
    assert done.returncode == -signal.SIGKILL
    assert [path.name for path in tmp_path.rglob("*")] == ["k.npz"]
