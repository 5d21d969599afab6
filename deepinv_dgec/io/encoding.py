"""What a scanner's header says about the k-space grid."""

from __future__ import annotations

from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np

from deepinv_dgec.io.errors import parsing


@dataclass
class Encoding:
    r"""
    The encoded and the reconstructed grid, each as ``(readout, line, partition)``.

    :param numpy.ndarray matrix: the encoded samples, with oversampling.
    :param numpy.ndarray fov: the encoded field of view in mm; zeros where unknown.
    :param numpy.ndarray recon_matrix: the voxels of the scanner's image.
    :param numpy.ndarray recon_fov: its field of view in mm.
    :param tuple centre: the line and the partition through DC; ``None`` where unknown.
    :param int last_line: the highest line acquired.
    :param str calibration: ``"embedded"``, ``"separate"``, ``"interleaved"`` or unknown.
    :param bool siemens: Siemens' encoding runs against the directions in its headers.
    """

    matrix: np.ndarray
    fov: np.ndarray
    recon_matrix: np.ndarray
    recon_fov: np.ndarray
    centre: tuple[int | None, int | None] = (None, None)
    last_line: int | None = None
    calibration: str | None = None
    siemens: bool = False

    @property
    def has_fov(self) -> bool:
        """Whether the header gives the field of view."""
        return bool((self.fov[:2] > 0).all() and (self.recon_fov[:2] > 0).all())

    @property
    def kept(self) -> np.ndarray:
        """The share of the encoded field of view, per axis, that is not oversampling."""
        kept = np.ones(3)
        np.divide(self.recon_fov, self.fov, kept, where=self.fov * self.recon_fov > 0)
        if (
            kept[0] == 1
        ):  # Some converters show readout oversampling in the matrix only.
            kept[0] = self.recon_matrix[0] / self.matrix[0]
        return np.minimum(kept, 1)

    def voxel(self, grid: np.ndarray) -> np.ndarray:
        """Millimetres per voxel, when the encoded field of view is sampled on ``grid``."""
        voxel = np.where(self.fov > 0, self.fov, 1) / grid
        voxel[0] = self.recon_fov[0] / (self.kept[0] * grid[0])
        return voxel


def parse_header(xml: bytes | str) -> Encoding:
    """Read the first encoding of an ISMRMRD header, and refuse what is not Cartesian."""
    with parsing("an ISMRMRD header"):
        root = ElementTree.fromstring(xml)

        def text(path: str) -> str:
            return root.findtext(f"{{*}}{path}".replace("/", "/{*}"), "").strip()

        def sizes(path: str, default: str = "") -> np.ndarray:
            found = [text(f"encoding[1]/{path}/{axis}") or default for axis in "xyz"]
            return np.array(found, float)

        def limit(step: int, name: str) -> int | None:
            found = text(
                f"encoding[1]/encodingLimits/kspace_encoding_step_{step}/{name}"
            )
            return int(found) if found else None

        encoding = Encoding(
            matrix=sizes("encodedSpace/matrixSize", "1").astype(int).clip(1),
            fov=sizes("encodedSpace/fieldOfView_mm", "0"),
            recon_matrix=sizes("reconSpace/matrixSize", "0").astype(int),
            recon_fov=sizes("reconSpace/fieldOfView_mm", "0"),
            centre=(limit(1, "center"), limit(2, "center")),
            last_line=limit(1, "maximum"),
            calibration=text("encoding[1]/parallelImaging/calibrationMode") or None,
            siemens="siemens"
            in text("acquisitionSystemInformation/systemVendor").lower(),
        )
        bands = int(text("encoding[1]/parallelImaging/multiband/multiband_factor") or 1)
    unset = encoding.recon_matrix < 1
    encoding.recon_matrix[unset] = encoding.matrix[unset]
    if (trajectory := text("encoding[1]/trajectory") or "cartesian") != "cartesian":
        raise unsupported(
            "EPI" if trajectory == "epi" else f"non-Cartesian ({trajectory})"
        )
    if bands > 1:
        raise unsupported("simultaneous multi-slice")
    return encoding


def unsupported(kind: str) -> ValueError:
    """The refusal of an acquisition that would come out wrong as plain Cartesian data."""
    return ValueError(
        f"this scan is {kind}, which is not supported; turn it into plain Cartesian "
        "k-space with another tool, such as BART or Gadgetron, and pass that"
    )
