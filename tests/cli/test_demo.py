import re

from PIL import Image

from deepinv_dgec.cli import main


def test_demo(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    zero_filling, ours = map(
        float, re.findall(r"PSNR (\S+) dB", capsys.readouterr().out)
    )
    assert ours > zero_filling + 10
    with Image.open("dgec_demo.png") as picture:
        assert min(picture.size) > 400


def test_demo_keeps_a_file_that_is_no_picture(tmp_path, capsys):
    (path := tmp_path / "scan.png").write_bytes(b"samples")
    assert main(["demo", "--output", str(path)]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert path.read_bytes() == b"samples"
