"""What ``dgec reconstruct`` may replace, and what a failed write leaves."""

import errno
import os
import stat
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest

from deepinv_dgec.cli import main
from deepinv_dgec.cli.worker import Worker
from deepinv_dgec.io import write_images

FORMATS = ["npy", "cfl", "nii", "nii.gz", "h5", "png"]
SAMPLES = np.arange(600, dtype=np.complex64).reshape(20, 30)


@pytest.fixture(autouse=True)
def scan(tmp_path, monkeypatch, make_kspace):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Path("out").mkdir()
    np.save("in/x.npy", make_kspace(2, 32, 32))


def dgec(args):
    return main(["reconstruct", *args.split()])


def snapshot():
    return {p: p.read_bytes() for p in Path().rglob("*") if p.is_file()}


def image(path):
    write_images(path, SAMPLES[None, None])


def raw(path):
    path.write_bytes(SAMPLES.tobytes())


def image_then_raw(path):
    image(path)
    path.write_bytes(path.read_bytes() + SAMPLES.tobytes())


def hdf5(**arrays):
    def write(path):
        with h5py.File(path, "w") as file:
            file.update(arrays)

    return write


def link_to_raw(path):
    raw(Path("raw"))
    path.symlink_to("../raw")


PRECIOUS = [
    ("x.npy", image),
    ("x.cfl", image),
    ("x.hdr", raw),
    ("x.png", raw),
    ("x.png", image_then_raw),
    ("x.png", link_to_raw),
    ("x.nii", raw),
    ("x.nii", image_then_raw),
    ("x.nii.gz", lambda path: nibabel.Nifti1Image(SAMPLES, None).to_filename(path)),
    ("x.h5", hdf5(reconstruction=SAMPLES)),
    ("x.h5", hdf5(**{"reconstruction": SAMPLES.real, "more/data": SAMPLES})),
    ("x.h5", hdf5(**{"reconstruction/data": SAMPLES})),
    ("x.json", raw),
    ("x.json", lambda path: path.write_text('{"kspace": [1, 2]}')),
    ("x.error.npy", raw),
]


@pytest.mark.parametrize("folder", [False, True])
@pytest.mark.parametrize(("name", "write"), PRECIOUS)
def test_what_may_be_raw_data_is_kept(name, write, folder, capsys):
    write(Path("out", name))
    kind = {"x.hdr": "cfl", "x.json": "png", "x.error.npy": "npy"}.get(name, name[2:])
    before = snapshot()
    if folder:
        assert dgec(f"in out --format {kind} --report out --error-map out") == 1
    else:
        extras = f"--report out/x.json --error-map out/x.error.{kind}"
        assert dgec(f"in/x.npy out/x.{kind} {extras}") == 1
    assert f"out/{name} exists" in capsys.readouterr().err
    assert snapshot() == before


@pytest.mark.parametrize("kind", [*FORMATS, "PNG", "NII.GZ", "H5"])
def test_replaced_files_keep_their_mode(kind):
    command = f"in/x.npy out/x.{kind} --report out/r.txt"
    assert dgec(command) == 0
    for path in (paths := list(Path("out").iterdir())):
        path.chmod(0o640)
    inodes = {path.stat().st_ino for path in paths}
    assert dgec(command + " --overwrite" * (kind in ("npy", "cfl"))) == 0
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o640}
    assert not inodes & {path.stat().st_ino for path in paths}


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_overwrite_does_not_reach_through_a_link(link):
    raw(target := Path("raw").absolute())
    link(Path("x.npy"), target)
    assert dgec("in/x.npy x.npy --overwrite") == 0
    assert np.load("x.npy").shape == (32, 32)
    assert target.read_bytes() == SAMPLES.tobytes()


def test_broken_links_and_pipes_are_kept():
    Path("x.png").symlink_to("unmounted/scan")
    os.mkfifo("pipe")
    assert dgec("in/x.npy x.png") == 1
    assert dgec("in/x.npy y.png --report pipe --overwrite") == 1
    assert Path("x.png").is_symlink() and Path("pipe").is_fifo()


def test_names_that_differ_in_case_collide_where_case_is_ignored(capsys):
    Path("OUT").symlink_to("out")  # So it looks on such a disk.
    assert dgec("in/x.npy out/x.png --error-map out/X.png") == 1
    assert "is taken" in capsys.readouterr().err


def test_a_file_that_appears_during_the_run_is_kept(monkeypatch):
    load = Worker.load
    monkeypatch.setattr(Worker, "load", lambda self: raw(Path("x.npy")) or load(self))
    assert dgec("in/x.npy x.npy") == 1
    assert Path("x.npy").read_bytes() == SAMPLES.tobytes()


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_size_limit_is_one_line_and_changes_nothing(kind, capsys):
    resource = pytest.importorskip("resource")
    image(Path(f"out/x.{kind}"))
    before, limits = snapshot(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        status = dgec(f"in/x.npy out/x.{kind} --overwrite")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    _, line = capsys.readouterr().err.splitlines()
    assert status == 1
    assert line.endswith(f"cannot write out/x.{kind}: {os.strerror(errno.EFBIG)}")
    assert snapshot() == before


@pytest.mark.parametrize("room", range(3))
def test_a_full_disk_leaves_no_part_of_a_result(room, monkeypatch, capsys):
    files = iter(range(room))

    def fsync(_):
        if next(files, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    before = snapshot()
    assert dgec("in/x.npy out/x.cfl --report out/x.json") == 1
    assert capsys.readouterr().err.endswith(": No space left on device\n")
    assert snapshot() == before
