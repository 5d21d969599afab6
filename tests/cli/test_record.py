"""What a second run on a folder skips, redoes and says."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from deepinv_dgec.cli import main, record
from deepinv_dgec.io.fourier import to_image

DONE, SKIPPED, FAILED = (
    f"{a} reconstructed, {b} finished already, {c} failed"
    for a, b, c in np.eye(3, dtype=int)
)


@pytest.fixture(autouse=True)
def kspace(tmp_path, monkeypatch, make_kspace):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    np.save("in/Roe.npy", kspace := make_kspace(4, 32, 32))
    return kspace


@pytest.fixture
def run(capsys):
    """Runs on the folder, and returns the last line."""

    def run(options="", source="in", output="out"):
        status = main(
            ["reconstruct", source, output, "--format", "npy", *options.split()]
        )
        run.said = capsys.readouterr().err
        assert status == (" 0 failed" not in run.said)
        return run.said.splitlines()[-1]

    return run


def peak(path="out/Roe.npy"):
    return pytest.approx(np.abs(np.load(path)).max(), rel=0.03)


def test_an_input_counts_by_its_contents(run, kspace):
    assert run() == DONE
    os.utime("in/Roe.npy", (0, 0))
    assert run() == SKIPPED
    np.save("in/Roe.npy", 3 * kspace)
    os.utime("in/Roe.npy", (0, 0))
    assert run() == DONE
    assert peak() == 6


@pytest.mark.parametrize(
    "option", ["--slices 0", "--strength 2", "--sigma 1", "--axes cxy", "--force"]
)
def test_other_options_redo_a_file(run, option):
    assert [run(option), run(option), run()] == [DONE, SKIPPED, DONE]


def test_the_device_and_the_folders_places_do_not_count(run):
    assert run() == DONE
    Path("in").rename("scans")
    Path("out").rename("images")
    assert run("--device cpu", "scans", "images") == SKIPPED
    assert run("--overwrite", "scans", "images") == DONE


def test_a_named_file_counts_by_its_contents(run, kspace):
    maps = to_image(kspace) / np.linalg.norm(to_image(kspace), axis=0)
    np.save("maps.npy", maps)
    assert run("--maps maps.npy") == DONE
    assert run(f"--maps {shutil.copy('maps.npy', 'copy.npy')}") == SKIPPED
    np.save("maps.npy", 2 * maps)
    assert run("--maps maps.npy") == DONE
    assert peak() == 1


def test_the_packaged_weights_count(run, monkeypatch):
    copy = shutil.copytree(record.PACKAGED_WEIGHTS, Path("models"))
    assert run() == DONE
    monkeypatch.setattr(record, "PACKAGED_WEIGHTS", copy)
    assert run() == SKIPPED
    next(copy.glob("*.safetensors")).write_text("retrained")
    assert run() == DONE


def test_a_header_counts_as_input_and_as_output(run, kspace):
    Path("in/Roe.npy").unlink()
    kspace.tofile("in/Roe.cfl")
    Path("in/Roe.hdr").write_text("# Dimensions\n32 32 1 4\n")
    assert run("--format cfl") == DONE
    assert "skipped" not in run.said
    Path("in/Roe.hdr").write_text("# Dimensions\n1 32 32 4\n")
    assert run("--format cfl") == DONE
    Path("out/Roe.hdr").unlink()
    assert [run("--format cfl"), run("--format cfl")] == [DONE, SKIPPED]


def test_an_error_map_of_older_options_is_not_finished(run):
    assert run("--error-map errors") == DONE
    assert run("--strength 2") == DONE
    assert run("--strength 2 --error-map errors") == DONE
    assert run("--strength 2") == SKIPPED


def test_a_changed_output_is_neither_finished_nor_ours(run, kspace):
    assert [run(), run("--format png")] == [DONE, DONE]
    np.save("out/Roe.npy", kspace)
    Path("out/Roe.png").write_bytes(b"")
    assert [run(), run("--format png")] == [FAILED, DONE]
    assert np.array_equal(np.load("out/Roe.npy"), kspace)


@pytest.mark.parametrize(
    "text", [b"", b"\xff\x00", b"[]", b'{"format": 1, "recipes": 3}', b'{"format": 9}']
)
def test_a_damaged_record_vouches_for_nothing(run, text):
    assert [run(), run("--format png")] == [DONE, DONE]
    for entry in Path("out/.dgec").iterdir():
        assert "Roe" not in entry.name + entry.read_text()
        entry.write_bytes(text)
    assert [run(), run("--format png"), run("--format png")] == [FAILED, DONE, SKIPPED]


def test_a_run_that_dies_between_record_and_image_is_redone(run, kspace, monkeypatch):
    assert run() == DONE
    np.save("in/Roe.npy", 3 * kspace)
    replace = Path.replace

    def dying(path, target):
        if target.suffix == ".npy":
            raise OSError("killed")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", dying)
        assert run() == FAILED
    assert run() == DONE
    assert peak() == 6


def test_everything_in_a_folder_is_read_or_named(run, kspace):
    Path("elsewhere").mkdir()
    np.save("elsewhere/b.npy", 2 * kspace)
    links = {"linked": "../elsewhere", "up": "..", "gone": "nowhere", "self": "self"}
    for name, target in (links | {"gone.h5": "nowhere"}).items():
        Path("in", name).symlink_to(target)
    for name in (".hidden.npy", "notes.txt", "lone.hdr"):
        Path("in", name).touch()
    os.mkfifo("in/pipe.npy")
    assert run() == "2 reconstructed, 0 finished already, 1 failed"
    assert peak("out/linked/b.npy") == 4
    assert all(str(path) in run.said for path in Path("in").iterdir())


def test_scans_in_the_report_folder_are_read(run):
    Path("in/deep").mkdir()
    Path("in/Roe.npy").rename("in/deep/Roe.npy")
    assert run("--report in/deep", output="in/out") == DONE
    assert run("--report in/deep", output="in/out") == SKIPPED
    assert "skipped (where outputs go): in/out" in run.said
