"""A real scan as a fastMRI file, through deepinv's dataset, transform and test loop."""

from __future__ import annotations

import functools
import tempfile
from argparse import Namespace
from pathlib import Path

import deepinv
import h5py
import torch
from deepinv.datasets import FastMRISliceDataset, MRISliceTransform
from deepinv.physics.generator import GaussianMaskGenerator

from benchmarks.problems import load_scan
from deepinv_dgec import DGEC
from deepinv_dgec.comparison.table import Row
from deepinv_dgec.comparison.tuning import WEIGHTS, climb
from deepinv_dgec.fastmri import MagnitudePSNR
from deepinv_dgec.scan import zero_filled

SCANS = "brain_cor_siat_1ch", "brain_espirit_8ch"


def fastmri(args: Namespace) -> list[Row]:
    """PSNR with Gaussian lines at 4x. FISTA's weight is tuned against the truth."""
    return [
        {"scan": name} | _scores(load_scan(args.data / f"{name}.npz")) for name in SCANS
    ]


def _scores(kspace: torch.Tensor) -> Row:
    # deepinv's solvers have absolute thresholds, so images should peak near 1.
    kspace = kspace / zero_filled(kspace).max()
    size, single = kspace.shape[-2:], len(kspace) == 1
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(Path(folder, "scan.h5"), "w") as file:
            file["kspace"] = (kspace if single else kspace[None]).numpy()
            file["reconstruction_esc" if single else "reconstruction_rss"] = (
                zero_filled(kspace)[None].numpy()
            )
        transform = MRISliceTransform(
            GaussianMaskGenerator(
                size, acceleration=4, rng=torch.Generator().manual_seed(0)
            ),
            seed_mask_generator=False,  # It would seed by the temporary file's name.
            estimate_coil_maps=not single,
            acs=14,
        )
        dataset = [FastMRISliceDataset(folder, transform=transform)[0]]
    loader = torch.utils.data.DataLoader(dataset)
    physics = deepinv.physics.MRI(img_size=size)
    if not single:
        physics = deepinv.physics.MultiCoilMRI(img_size=size, coil_maps=len(kspace))

    def test(model: torch.nn.Module) -> dict[str, float]:
        return deepinv.test(
            model,
            loader,
            physics,
            metrics=MagnitudePSNR(),
            verbose=False,
            show_progress_bar=False,
        )

    @functools.cache
    def fista(index: int) -> float:
        prior = deepinv.optim.WaveletPrior(level=3, wv="db4")
        model = deepinv.optim.FISTA(
            deepinv.optim.L2(), prior, lambda_reg=WEIGHTS[index], max_iter=100
        )
        return test(model)["MagnitudePSNR"]

    ours = test(DGEC())
    best = fista(climb(fista, WEIGHTS.index(5e-3), len(WEIGHTS)))
    return {
        "D-GEC": f"{ours['MagnitudePSNR']:.2f}",
        "wavelet FISTA": f"{best:.2f}",
        "zero filling": f"{ours['MagnitudePSNR no learning']:.2f}",
    }
