import numpy as np
import pytest
import torch

from deepinv_dgec import DGEC, CorrCorr
from deepinv_dgec.optim import LearntErrorModel
from deepinv_dgec.training import error_map, error_scans, train_error_map


def test_training_resumes_and_learns_the_total(tmp_path, head, scan, monkeypatch):
    monkeypatch.setattr(error_scans, "SIZES", {80: 1})
    monkeypatch.setattr(error_map, "BATCH_SIZE", 4)
    (tmp_path / "images").mkdir()
    for i in range(2):
        np.save(tmp_path / "images" / f"{i}.npy", head((96, 96)).norm(dim=1).numpy())
    output, simulate, results = tmp_path / "e.safetensors", error_map.simulate, []

    def recorded(*args):
        results.append(simulate(*args))
        return results[-1]

    monkeypatch.setattr(error_map, "simulate", recorded)
    train_error_map(tmp_path / "images", output, scans=3, steps=30)
    train_error_map(tmp_path / "images", output, scans=4, steps=200)
    assert len(results) == 4

    model = LearntErrorModel(output)
    for examples in filter(None, results):
        inputs = (examples[name] for name in ("spectral", "spatial", "overall"))
        ratio = model.network(*inputs)[0].exp().mean() / examples["spectrum"].mean()
        assert abs(10 * torch.log10(ratio)) < 0.5
    assert model.fits(CorrCorr()) and not model.fits(CorrCorr(pretrained="large"))

    # The scans of another denoiser are not reused.
    train_error_map(
        tmp_path / "images", output, weights="large", init=output, scans=3, steps=30
    )
    assert len(results) == 7
    assert (
        not DGEC(max_iter=1, error_model=LearntErrorModel(output))
        .solve(*scan()[1:])
        .calibrated
    )


def test_a_denoisers_weights_are_never_written_over(folder, untrained):
    before = untrained.read_bytes()
    with pytest.raises(ValueError, match="holds no error map's network"):
        train_error_map(folder, untrained, scans=2, steps=1)
    assert untrained.read_bytes() == before
