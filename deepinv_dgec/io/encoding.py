"""What a scanner's header says about the k-space grid."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from xml.etree import ElementTree

import numpy as np

from deepinv_dgec.io.errors import parsing
from deepinv_dgec.wording import option


@dataclass
class Encoding:
    r"""
    The encoded and the reconstructed grid, each as ``(readout, line, partition)``.

    :param numpy.ndarray matrix: the encoded samples, with oversampling.
    :param numpy.ndarray fov: the encoded field of view in mm; zeros where unknown.
    :param numpy.ndarray recon_matrix: the voxels of the scanner's image.
    :param numpy.ndarray recon_fov: its field of view in mm.
    :param tuple centre: the line and the partition through DC; ``None`` where unknown.
    :param tuple last: the highest line and partition acquired; ``None`` where unknown.
    :param int slices: how many slices were acquired.
    :param int acceleration: the undersampling of the lines.
    :param str calibration: ``"embedded"``, ``"separate"`` or another mode, in lower case.
    :param str vendor: its name, in lower case.
    :param dict parameters: ISMRMRD's user parameters, in lower case.
    :param list other_fovs: the encoded fields of view of any further encodings.
    :param bool dummy: the header does not describe the scan, as with Pulseq.
    :param str trajectory: its kind, in lower case.
    """

    matrix: np.ndarray
    fov: np.ndarray
    recon_matrix: np.ndarray
    recon_fov: np.ndarray
    centre: tuple[int | None, int | None] = (None, None)
    last: tuple[int | None, int | None] = (None, None)
    slices: int = 1
    acceleration: int = 1
    calibration: str | None = None
    vendor: str = ""
    parameters: dict[str, str] = field(default_factory=dict, repr=False)
    other_fovs: list[np.ndarray] = field(default_factory=list)
    dummy: bool = False
    trajectory: str = "cartesian"

    def check_cartesian(self) -> None:
        """Refuse a scan that needs a trajectory, for a reader that has none."""
        if self.trajectory != "cartesian":
            raise ValueError(
                f"this scan is non-Cartesian ({self.trajectory}), and holds no trajectory; "
                f"give one with {option('trajectory')}"
            )

    @property
    def from_ge(self) -> bool:
        """Whether the scanner is GE's, whose converters have habits of their own."""
        return bool(
            re.match(
                r"ge(?![a-z])|ge(ms|hc|health|medical|neral.?electric)", self.vendor
            )
        )

    @property
    def middle(self) -> list[int]:
        """The line and the partition through DC, which unless stated are the middle ones."""
        return [c or n // 2 for c, n in zip(self.centre, self.matrix[1:], strict=True)]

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

    @property
    def padded(self) -> np.ndarray:
        """The grid on which the encoded field of view has the scanner's voxels."""
        grid = np.round(self.recon_matrix / self.kept).astype(int)
        return grid if self.has_fov else self.matrix

    def voxel(self, grid: np.ndarray) -> np.ndarray:
        """Millimetres per voxel, when the encoded field of view is sampled on ``grid``."""
        voxel = np.where(self.fov > 0, self.fov, 1) / grid
        voxel[0] = self.recon_fov[0] / (self.kept[0] * grid[0])
        # Converters apply the slice oversampling to the encoded thickness of 2-D scans too.
        if grid[2] == 1 and self.recon_fov[2] > 0:
            voxel[2] = self.recon_fov[2]
        return voxel

    def shares_view(self, index: int) -> bool:
        """Whether another encoding is known to have the field of view of this, the first."""
        fovs, axes = [self.fov, *self.other_fovs], 2 + (self.matrix[2] > 1)
        return index < len(fovs) and np.allclose(
            fovs[index][:axes], self.fov[:axes], 0.01
        )


def parse_header(xml: bytes | str) -> Encoding:
    """Read the first encoding of an ISMRMRD header, and refuse what is not supported."""
    with parsing("an ISMRMRD header"):
        root = ElementTree.fromstring(xml)

        def text(path: str, node: ElementTree.Element = root) -> str:
            return (
                node.findtext(f"{{*}}{path}".replace("/", "/{*}"), "").strip().lower()
            )

        first, *others = root.findall("{*}encoding") or [root]

        def sizes(
            path: str, default: str, node: ElementTree.Element = first
        ) -> np.ndarray:
            return np.array(
                [text(f"{path}/{a}", node) or default for a in "xyz"], float
            )

        def number(path: str) -> int | None:
            return int(found) if (found := text(path, first)) else None

        def limits(name: str) -> tuple[int | None, int | None]:
            path = "encodingLimits/kspace_encoding_step_{}/" + name
            return number(path.format(1)), number(path.format(2))

        low, high = (
            number(f"encodingLimits/slice/{n}imum") or 0 for n in ("min", "max")
        )
        encoding = Encoding(
            matrix=sizes("encodedSpace/matrixSize", "1").astype(int).clip(1),
            fov=sizes("encodedSpace/fieldOfView_mm", "0"),
            recon_matrix=sizes("reconSpace/matrixSize", "0").astype(int),
            recon_fov=sizes("reconSpace/fieldOfView_mm", "0"),
            centre=limits("center"),
            last=limits("maximum"),
            slices=high - low + 1,
            acceleration=number(
                "parallelImaging/accelerationFactor/kspace_encoding_step_1"
            )
            or 1,
            calibration=text("parallelImaging/calibrationMode", first) or None,
            vendor=text("acquisitionSystemInformation/systemVendor"),
            parameters={
                text("name", entry): text("value", entry)
                for entry in root.findall("{*}userParameters/*")
            },
            other_fovs=[sizes("encodedSpace/fieldOfView_mm", "0", e) for e in others],
            trajectory=text("trajectory", first) or "cartesian",
        )
        bands = number("parallelImaging/multiband/multiband_factor") or 1
    unset = encoding.recon_matrix < 1
    encoding.recon_matrix[unset] = encoding.matrix[unset]
    if encoding.trajectory == "epi":
        raise unsupported("EPI")
    if bands > 1:
        raise unsupported("simultaneous multi-slice")
    return encoding


def unsupported(kind: str) -> ValueError:
    """The refusal of an acquisition that would come out wrong as plain Cartesian data."""
    return ValueError(
        f"this scan is {kind}, which is not supported; turn it into plain Cartesian "
        "k-space with another tool, such as BART or Gadgetron, and pass that"
    )
