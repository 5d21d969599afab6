import numpy as np
import pytest
import torch
from torch.nn.functional import pad

from deepinv_dgec.scan import scores, undersample, zero_filled


def test_zero_filled_against_numpy(phantom):
    kspace = phantom(33, 40).kspace.numpy()
    coils = np.fft.fftshift(
        np.fft.ifft2(np.fft.ifftshift(kspace, (1, 2)), norm="ortho"), (1, 2)
    )
    np.testing.assert_allclose(
        zero_filled(kspace), np.linalg.norm(coils, axis=0), atol=1e-5
    )


@pytest.mark.parametrize("scale", [1e-9, 1e13])
def test_scores_count_only_the_object(phantom, scale):
    scan = phantom(sigma=0)
    kspace, truth = scale * scan.kspace, scale * scan.image.abs()
    image = truth + 0.01 * truth.max()
    image[:2, :2] = scale
    result = scores(1j * image, kspace)
    assert result["psnr"] == pytest.approx(40, abs=0.01)
    assert 0.97 < result["ssim"] < 1
    with pytest.raises(ValueError, match="must match"):
        scores(image[1:], kspace)


@pytest.mark.parametrize("axis", [-1, -2])
def test_undersample_counts_acquired_lines(phantom, axis):
    full = pad(phantom().kspace, (16, 16)).transpose(axis, -1)
    kspace = undersample(full, 4, axis=axis)
    kept = kspace.transpose(axis, -1).any(0).all(0)
    assert kept.sum() == 16
    assert kept[44:52].all()
    assert torch.equal(kspace[kspace != 0], full[kspace != 0])


def test_undersample_refusals(phantom):
    kspace = phantom().kspace
    with pytest.raises(ValueError, match="already"):
        undersample(undersample(kspace, 2), 2)
    with pytest.raises(ValueError, match="between 1 and 8"):
        undersample(kspace, 9)


@pytest.mark.parametrize("missing", [slice(1, None, 2), slice(5, None, 10), slice(44)])
def test_undersample_checks_every_frame(phantom, missing):
    frames = phantom().kspace.repeat(3, 1, 1, 1)
    frames[0] = 0
    assert undersample(frames, 2).any((1, 2, 3)).tolist() == [False, True, True]
    frames[2, ..., missing] = 0
    with pytest.raises(ValueError, match="already"):
        undersample(frames, 2)


@pytest.mark.parametrize("kind", ["lines", "random", "equispaced", "points", "poisson"])
def test_each_kind_of_mask_keeps_its_share_and_its_centre(phantom, kind):
    full = pad(phantom().kspace, (16, 16))
    masks = [
        undersample(full, 3, kind=kind, calibration=11, seed=s).any(0)
        for s in (0, 1, 2)
    ]
    for mask in masks:
        assert mask.sum() / full.any(0).sum() == pytest.approx(1 / 3, rel=0.1)
        assert mask[27:38, 43:54].all()
    assert len(torch.stack(masks).unique(dim=0)) > 1
    with pytest.raises(ValueError, match="between 1 and"):
        undersample(full, 3, kind=kind, calibration=40)
