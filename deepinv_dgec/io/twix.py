"""Siemens raw data (``.dat``), through twixtools."""

from __future__ import annotations

import io
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from deepinv_dgec.io import readouts
from deepinv_dgec.io.encoding import Encoding, unsupported
from deepinv_dgec.io.errors import parsing
from deepinv_dgec.io.raw import RawScan

_KIND = "a Siemens raw file"
_COUNTERS = {
    "line": "Lin",
    "partition": "Par",
    "slice": "Sli",
    "repetition": "Rep",
    "set": "Set",
    "phase": "Phs",
    "echo": "Eco",
}
_CALIBRATION = {2: "embedded", 4: "separate"}


def read(path: Path, stack: ExitStack) -> RawScan:
    """Open the last measurement of a file. Earlier ones may supply the noise scan."""
    try:
        import twixtools
    except ImportError as error:
        raise ValueError(
            "Siemens files need: pip install 'deepinv-dgec[siemens]'"
        ) from error

    # twixtools prints its warnings, and reads what there is of a truncated file.
    with parsing(_KIND), redirect_stdout(io.StringIO()):
        _check_length(path)
        measurements = twixtools.read_twix(
            str(path.resolve()),
            parse_pmu=False,
            parse_geometry=False,
            verbose=False,
            keep_acqend=True,
            keep_syncdata=False,
        )
        *_, last = measurements[-1]["mdb"]
        if not last.is_flag_set("ACQEND"):
            raise EOFError("it ends before the scan does")
        protocol = measurements[-1]["hdr"]["MeasYaps"]
        blocks, table = _tabulate(measurements)
        image = table["id"][table["kind"] == readouts.IMAGE]
        encoding = _encoding(protocol, blocks[image[0] if len(image) else -1].mdh)
    if protocol.get("sFastImaging", {}).get("lEPIFactor", 1) > 1:
        raise unsupported("EPI")
    if protocol["sKSpace"].get("ucTrajectory", 1) != 1:
        raise unsupported("non-Cartesian")
    if protocol.get("sSliceAcceleration", {}).get("lMultiBandFactor", 1) > 1:
        raise unsupported("simultaneous multi-slice")

    file = stack.enter_context(path.open("rb"))

    def samples(index: int) -> np.ndarray:
        blocks[index].fid = file  # Else each block opens the file anew.
        with parsing(_KIND):
            return blocks[index].data

    return readouts.sort_readouts("Siemens", table, samples, encoding, stack)


def _check_length(path: Path) -> None:
    """Compare the lengths that the file claims with its size, before they are read."""
    from twixtools import hdr_def, helpers

    with path.open("rb") as file:
        if helpers.idea_version_check(file)[0]:
            index = np.fromfile(file, hdr_def.MultiRaidFileHeader, 1)[0]
            entries = index["entry"][: index["hdr"]["count_"]]
            claimed = int((entries["off_"] + entries["len_"]).max())
        else:
            claimed = int(np.fromfile(file, "<u4", 1)[0])
    if claimed > (size := path.stat().st_size):
        raise EOFError(f"it claims {claimed:,} bytes and has {size:,}")


def _tabulate(measurements: list[dict[str, Any]]) -> tuple[list[Any], np.ndarray]:
    """The blocks of the last measurement and the latest noise scan, with their table."""
    blocks: list[Any] = []
    table = []
    noise_from = [
        m for m in measurements if any(b.is_flag_set("NOISEADJSCAN") for b in m["mdb"])
    ][-1:]
    for measurement in measurements:
        dwell = (
            measurement["hdr"]["MeasYaps"].get("sRXSPEC", {}).get("alDwellTime", [0])
        )
        for block in measurement["mdb"]:
            kind = _kind(block)
            source = noise_from[0] if kind == readouts.NOISE else measurements[-1]
            if kind != readouts.OTHER and measurement is source:
                table.append(_row(block, len(blocks), kind, dwell[0]))
                blocks.append(block)
    return blocks, np.array(table, readouts.READOUT)


def _kind(block: Any) -> int:
    if block.is_image_scan():
        return readouts.IMAGE
    if block.is_flag_set("NOISEADJSCAN"):
        return readouts.NOISE
    corrections = (
        "PHASCOR",
        "PHASESTABSCAN",
        "REFPHASESTABSCAN",
        "RTFEEDBACK",
        "HPFEEDBACK",
    )
    if block.is_flag_set("PATREFSCAN") and not any(map(block.is_flag_set, corrections)):
        return readouts.CALIBRATION
    return readouts.OTHER


def _row(block: Any, index: int, kind: int, dwell: float) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    head, row = block.mdh, np.zeros((), readouts.READOUT)
    row["id"], row["kind"], row["dwell"] = index, kind, dwell
    row["coils"], row["centre"] = head.UsedChannels, head.CenterCol
    row["start"], row["stop"] = head.CutOff.Pre, head.SamplesInScan - head.CutOff.Post
    row["reversed"] = block.is_flag_set("REFLECT")
    for ours, theirs in _COUNTERS.items():
        row[ours] = getattr(head.Counter, theirs)
    position, quaternion = head.SliceData.SlicePos, head.SliceData.Quaternion
    row["position"] = position.Sag, position.Cor, position.Tra
    if quaternion.any():
        # The scalar comes first, and the matrix's columns are phase, readout and slice.
        rotation = Rotation.from_quat(np.roll(quaternion, -1))
        row["directions"] = rotation.as_matrix().T[[1, 0, 2]]
    return row


def _encoding(protocol: dict[str, Any], head: Any) -> Encoding:
    kspace, first = protocol["sKSpace"], protocol["sSliceArray"]["asSlice"][0]
    volume = kspace.get("ucDimension") == 4
    base = kspace["lBaseResolution"]
    fov = np.array([first["dReadoutFOV"], first["dPhaseFOV"], first["dThickness"]])
    oversampling = [
        2,
        1 + kspace.get("dPhaseOversamplingForDialog", 0),
        1 + kspace.get("dSliceOversamplingForDialog", 0) * volume,
    ]
    partitions, images = (
        kspace[name] if volume else 1 for name in ("lPartitions", "lImagesPerSlab")
    )
    return Encoding(
        matrix=np.array([2 * base, kspace["lPhaseEncodingLines"], partitions]),
        fov=fov * oversampling,
        recon_matrix=np.array([base, round(base * fov[1] / fov[0]), images]),
        recon_fov=fov,
        centre=(head.CenterLin, head.CenterPar),
        calibration=_CALIBRATION.get(protocol.get("sPat", {}).get("ucRefScanMode")),
        siemens=True,
    )
