import numpy as np
import torch

from deepinv_dgec.models import load_weights
from deepinv_dgec.models.error_net import ErrorNet
from deepinv_dgec.training import error_map, train_error_map


def test_training_resumes_and_learns_the_total(tmp_path, head, monkeypatch):
    monkeypatch.setattr(error_map, "SIZES", {96: 1})
    (tmp_path / "images").mkdir()
    for i in range(2):
        np.save(tmp_path / "images" / f"{i}.npy", head((96, 96)).norm(dim=1).numpy())
    output, simulate, results = tmp_path / "e.safetensors", error_map.simulate, []

    def recorded(*args):
        results.append(simulate(*args))
        return results[-1]

    monkeypatch.setattr(error_map, "simulate", recorded)
    train_error_map(tmp_path / "images", output, scans=2, steps=1)
    train_error_map(tmp_path / "images", output, scans=3, steps=150)
    assert len(results) == 3

    network = load_weights(output, ErrorNet())
    for examples in results:
        spectrum, _ = network(examples["spectral"], examples["spatial"])
        ratio = spectrum.exp().mean() / examples["spectrum"].mean()
        assert abs(10 * torch.log10(ratio)) < 0.5
