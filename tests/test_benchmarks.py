"""The benchmarks' command."""

import csv

import numpy as np
import pytest

from benchmarks import second_simulator
from benchmarks.__main__ import main


def test_both_simulators_are_scored(tmp_path, head, monkeypatch, capsys):
    monkeypatch.setattr(second_simulator, "SIDE", 96)
    # sigpy compiles its Poisson disc, which takes seconds.
    monkeypatch.setattr("sigpy.mri.poisson", lambda size, *_, seed: np.ones(size))
    np.savez(tmp_path / "head.npz", slices=head((96, 96))[:, 0].numpy())
    table = tmp_path / "rows.csv"
    options = ["--data", str(tmp_path), "--csv", str(table), "--only", "lines"]
    main(["simulated", *options, "--methods", "dgec", "zero-filling"])
    printed = capsys.readouterr().out
    assert "Biot-Savart, all" in printed and "birdcage, all" in printed
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert len(rows) == 4
    for ours, plain in rows[:2], rows[2:]:
        assert float(ours["psnr"]) > float(plain["psnr"]) + 3
    with pytest.raises(SystemExit, match="no problem matches"):
        main(["simulated", "--data", str(tmp_path), "--only", "spirals"])
