"""Fixtures shared by all tests."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
import torch
from deepinv.loss.metric import PSNR
from deepinv.physics.generator import EquispacedMaskGenerator

from deepinv_dgec.demo import head_slice, simulate_scan
from deepinv_dgec.io.fourier import to_kspace
from deepinv_dgec.physics import LineMaskGenerator, PointMaskGenerator


@pytest.fixture
def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def rng(device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(0)


@pytest.fixture(scope="session")
def real_data() -> Path:
    """The folder of real scans, which are not ours to distribute."""
    if not os.environ.get("DGEC_DATA"):
        pytest.skip("DGEC_DATA does not name a folder of real scans")
    return Path(os.environ["DGEC_DATA"])


@pytest.fixture(scope="session")
def head():
    """Makes a real head slice of any size."""
    return head_slice


@pytest.fixture(scope="session")
def scan():
    """Makes ``(x, y, physics)`` of a simulated scan of that slice."""
    generators = {
        "points": PointMaskGenerator,
        "lines": LineMaskGenerator,
        "equispaced": EquispacedMaskGenerator,
    }

    def make(coils=1, sampling="points", acceleration=4, size=(96, 96), snr=40, seed=0):
        x = head_slice(size)
        mask = generators[sampling](size, acceleration).step(seed=seed)["mask"]
        return x, *simulate_scan(x, mask, coils, snr, seed)

    return make


@pytest.fixture(scope="session")
def psnr():
    """PSNR of the magnitude of one image, real or complex."""
    metric = PSNR(max_pixel=None)
    return lambda *images: float(metric(*(x.norm(dim=1, keepdim=True) for x in images)))


@pytest.fixture(scope="session")
def make_kspace() -> Callable[..., np.ndarray]:
    """Makes k-space ``[coils, H, W]`` of a lopsided object, seen by coils of unit norm."""

    def make(
        coils: int = 4, height: int = 32, width: int = 24, noise: float = 1e-3
    ) -> np.ndarray:
        y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in (width, height)))
        image = (np.hypot(x, y) < 0.8) + 1.0 * (np.hypot(x - 0.3, y + 0.2) < 0.25)
        angle = np.linspace(0, 2 * np.pi, coils, endpoint=False)[:, None, None]
        towards = x * np.cos(angle) + y * np.sin(angle)
        maps = np.exp((1 + 1j) * towards + 1j * angle)
        kspace = to_kspace(image * maps / np.linalg.norm(maps, axis=0))
        draw = np.random.default_rng(0).normal(0, noise, (2, *kspace.shape))
        return (kspace + draw[0] + 1j * draw[1]).astype(np.complex64)

    return make


@pytest.fixture(scope="session")
def ismrmrd_header() -> Callable[..., str]:
    """Makes the XML header of a scan with 2 mm pixels, whose subject is named."""

    def space(matrix: tuple[int, ...], fov: tuple[float, ...] | None = None) -> str:
        fov = fov or (2 * matrix[0], 2 * matrix[1], 3 * matrix[2])
        xyz = "<x>{}</x><y>{}</y><z>{}</z>".format
        return f"<matrixSize>{xyz(*matrix)}</matrixSize><fieldOfView_mm>{xyz(*fov)}</fieldOfView_mm>"

    def make(
        encoded: tuple[int, ...],
        recon: tuple[int, ...] | None = None,
        recon_fov: tuple[float, ...] | None = None,
        centre: int | None = None,
        last: int | None = None,
        trajectory: str = "cartesian",
        calibration: str = "embedded",
    ) -> str:
        return f"""<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">
        <subjectInformation><patientName>Roe^Jane</patientName></subjectInformation>
        <encoding>
          <encodedSpace>{space(encoded)}</encodedSpace>
          <reconSpace>{space(recon or encoded, recon_fov)}</reconSpace>
          <encodingLimits><kspace_encoding_step_1>
            <maximum>{last or encoded[1] - 1}</maximum>
            <center>{centre or encoded[1] // 2}</center>
          </kspace_encoding_step_1></encodingLimits>
          <trajectory>{trajectory}</trajectory>
          <parallelImaging><calibrationMode>{calibration}</calibrationMode></parallelImaging>
        </encoding></ismrmrdHeader>"""

    return make


@pytest.fixture
def write_ismrmrd(tmp_path: Path) -> Callable[..., Path]:
    """Writes readouts, each its samples and its header fields, in a shuffled order."""
    import ismrmrd

    def write(header: str, readouts: list[tuple[np.ndarray, dict]]) -> Path:
        acquisitions = []
        for i in np.random.default_rng(0).permutation(len(readouts)):
            samples, fields = readouts[i]
            acquisition = ismrmrd.Acquisition.from_array(samples.astype(np.complex64))
            defaults = {
                "center_sample": samples.shape[1] // 2,
                "read_dir": (0, 1, 0),
                "phase_dir": (-1, 0, 0),
                "slice_dir": (0, 0, 1),
            }
            for name, value in (defaults | fields).items():
                name = {"line": "kspace_encode_step_1"}.get(name, name)
                if name == "flag":
                    acquisition.set_flag(value)
                else:
                    owner = (
                        acquisition.idx
                        if hasattr(acquisition.idx, name)
                        else acquisition
                    )
                    setattr(owner, name, value)
            acquisitions.append(acquisition)
        with ismrmrd.File(str(tmp_path / "raw.h5"), "w") as file:
            file["dataset"].acquisitions = acquisitions
        with ismrmrd.Dataset(tmp_path / "raw.h5") as dataset:
            dataset.write_xml_header(header)
        return tmp_path / "raw.h5"

    return write
