import pytest
import torch

from deepinv_dgec import CorrCorr
from deepinv_dgec.models import SubbandUNet, save_weights, weights


def test_packaged_weights_are_small():
    assert weights.PACKAGED["default"].stat().st_size < 8e6


def test_file_describes_its_network(tmp_path):
    network = SubbandUNet(widths=(8, 8), blocks=(1, 1))
    save_weights(network, tmp_path / "w.safetensors")
    loaded = CorrCorr(pretrained=tmp_path / "w.safetensors").backbone
    assert loaded.config == network.config
    torch.testing.assert_close(
        loaded.state_dict(), network.state_dict(), rtol=0, atol=0
    )


def test_own_backbone(tmp_path):
    network, path = torch.nn.Conv2d(4, 2, 3), tmp_path / "w.safetensors"
    save_weights(network, path)
    assert torch.equal(
        CorrCorr(torch.nn.Conv2d(4, 2, 3), pretrained=path).backbone.weight,
        network.weight,
    )
    with pytest.raises(ValueError, match="pass it as backbone"):
        CorrCorr(pretrained=path)
    with pytest.raises(ValueError, match="does not fit"):
        CorrCorr(torch.nn.Conv2d(4, 2, 5), pretrained=path)


def test_foreign_truncated_and_newer_files_are_refused(tmp_path, monkeypatch):
    torch.save({"weight": torch.ones(3)}, tmp_path / "pickle.pt")
    (tmp_path / "cut").write_bytes(weights.PACKAGED["default"].read_bytes()[:100000])
    for name in ("pickle.pt", "cut"):
        with pytest.raises(ValueError, match="not a weight file"):
            CorrCorr(pretrained=tmp_path / name)
    monkeypatch.setattr(weights, "FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match="Upgrade"):
        CorrCorr()


def test_a_misspelt_name_is_answered_with_the_right_ones():
    with pytest.raises(
        FileNotFoundError, match=r"no weight file larg\..*default or large"
    ):
        CorrCorr(pretrained="larg")


def test_loaded_weights_outlive_their_file(tmp_path):
    network, path = SubbandUNet(widths=(8, 8), blocks=(1, 1)), tmp_path / "w"
    save_weights(network, path)
    loaded = weights.load_weights(path)
    path.write_bytes(bytes(path.stat().st_size))
    torch.testing.assert_close(loaded.state_dict(), network.state_dict())
