"""``deepinv.test`` on ``FastMRISliceDataset``."""

import deepinv
import h5py
import numpy as np
import pytest
import torch
from deepinv.datasets import FastMRISliceDataset, MRISliceTransform
from deepinv.physics import MRI, MultiCoilMRI
from deepinv.physics.generator import GaussianMaskGenerator

from deepinv_dgec.fastmri import (
    MagnitudePSNR,
    MagnitudeSSIM,
    RawReconstructor,
    ZeroFilling,
)
from deepinv_dgec.io.fourier import to_image
from deepinv_dgec.tensors import to_complex

SIZE = 48, 40


def target_of(kspace):
    """fastMRI's: the root-sum-of-squares, cropped to 31 by 32."""
    return np.linalg.norm(to_image(kspace), axis=0)[8:39, 4:36]


@pytest.mark.filterwarnings("ignore:After updating parameters", "ignore:non_blocking")
@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize(
    ("coils", "physics"),
    [
        (1, MRI),
        (4, MultiCoilMRI),
        (4, lambda: MultiCoilMRI(img_size=SIZE, coil_maps=4)),
    ],
)
def test_deepinv_test_needs_no_glue(tmp_path, make_kspace, coils, physics, masked):
    kspace = 1e-7 * make_kspace(coils, *SIZE)
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["kspace"] = kspace if coils == 1 else kspace[None]
        file["reconstruction_rss"] = target_of(kspace)[None]
    masks = GaussianMaskGenerator(SIZE, 2, 0.25, rng=torch.Generator().manual_seed(0))
    transform = MRISliceTransform(masks if masked else None, seed_mask_generator=False)
    sample = FastMRISliceDataset(tmp_path, transform=transform, use_dict_output=True)[0]
    scores = deepinv.test(
        RawReconstructor(),
        torch.utils.data.DataLoader([sample]),
        physics(),
        [MagnitudePSNR(), MagnitudeSSIM()],
        no_learning_method=ZeroFilling(),
        verbose=False,
        show_progress_bar=False,
    )
    if not masked:
        # deepinv's PSNR ends at 80 dB.
        assert min(scores["MagnitudePSNR"], scores["MagnitudePSNR no learning"]) > 79
        return
    target = target_of(kspace).astype(float)
    error = target_of(kspace * sample["params"]["mask"][0].numpy()) - target
    plain = 10 * np.log10(target.max() ** 2 / np.mean(error**2))
    assert scores["MagnitudePSNR no learning"] == pytest.approx(plain, abs=0.01)
    assert scores["MagnitudePSNR"] > plain + 3
    assert 1 > scores["MagnitudeSSIM"] > scores["MagnitudeSSIM no learning"]


def test_real_maps_and_masks_are_used(scan):
    x, y, physics = scan(4, "lines", 2, size=(32, 32))
    # Estimated maps would know nothing of this factor, and the mask must hide the junk.
    physics.update(coil_maps=2j * physics.coil_maps)
    junk = 1 - physics.mask[:, :, None]
    image = 2j * to_complex(RawReconstructor()(y + junk, physics))
    assert (image - to_complex(x)).norm() < 0.1 * x.norm()
    with pytest.raises(ValueError, match="does not fit"):
        ZeroFilling()(y[..., 1:], physics)
