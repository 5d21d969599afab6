"""``dgec reconstruct`` on a folder."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from scipy.io import savemat

from deepinv_dgec.cli import main


@pytest.fixture
def scans(tmp_path, make_kspace):
    (folder := tmp_path / "scans").mkdir()
    (folder / "deep").mkdir()
    (folder / "a.h5").write_text("damaged")
    (folder / "notes.txt").write_text("unrelated")
    np.save(folder / "b.npy", make_kspace())
    savemat(folder / "b.mat", {"k": 2 * make_kspace()})
    np.save(folder / "deep/c.v2.npy", 3 * make_kspace())
    return folder


def check_images(folder):
    names = ["b.npy.npy", "b.mat.npy", "deep/c.v2.npy"]
    assert {
        p for p in folder.rglob("*") if p.is_file() and p.parent.name != ".dgec"
    } == {folder / name for name in names}
    peaks = [np.abs(np.load(folder / name)).max() for name in names]
    assert peaks == pytest.approx([2, 4, 6], rel=0.02)


def test_bad_files_are_reported_and_finished_ones_skipped(scans, capsys):
    command = ["reconstruct", str(scans), str(scans / "out"), "--format", "npy"]
    assert main(command) == 1
    check_images(scans / "out")
    first, *_, last = capsys.readouterr().err.splitlines()
    assert first.startswith(f"error: {scans / 'a.h5'}: cannot be read")
    assert last == "3 reconstructed, 0 finished already, 1 failed"

    (scans / "a.h5").unlink()
    (scans / "out/b.mat.npy").unlink()
    assert main(command) == 0
    assert "1 reconstructed, 2 finished already, 0 failed" in capsys.readouterr().err
    check_images(scans / "out")


def test_a_folder_is_not_its_own_output(scans, capsys):
    assert main(["reconstruct", str(scans), str(scans)]) == 1
    assert "another folder" in capsys.readouterr().err


def test_torchrun_shares_the_files_and_the_record(scans, tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    ours = ["deepinv_dgec", "reconstruct", scans, tmp_path / "out", "--format", "npy"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        [sys.executable, "-m", *launch.split(), "-m", *ours],
        env=os.environ | loopback,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 1
    assert "3 reconstructed, 0 finished already, 1 failed" in done.stderr
    assert done.stderr.count("4 coils") == 3
    check_images(tmp_path / "out")
    assert main(list(map(str, ours[1:]))) == 1
    assert "0 reconstructed, 3 finished already" in capsys.readouterr().err


def test_another_array_of_the_same_mask_file_is_a_change(tmp_path, make_kspace, capsys):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/k.npy", make_kspace())
    np.savez(tmp_path / "masks.npz", all=np.ones(24), most=np.arange(24) != 2)
    for name, done in ("all", 1), ("all", 0), ("most", 1):
        folders = [str(tmp_path / folder) for folder in ("in", "out")]
        mask = f"{tmp_path / 'masks.npz'}:{name}"
        assert main(["reconstruct", *folders, "--mask", mask]) == 0
        assert f"{done} reconstructed" in capsys.readouterr().err
