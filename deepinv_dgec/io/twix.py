"""Siemens raw data (``.dat``), through twixtools."""

from __future__ import annotations

import io
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from deepinv_dgec.io import protocol
from deepinv_dgec.io.errors import parsing
from deepinv_dgec.io.noncartesian.shots import sort_shots
from deepinv_dgec.io.noncartesian.units import Tracing
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.io.readouts import sort_readouts
from deepinv_dgec.io.table import (
    CALIBRATION,
    FREE_COUNTERS,
    IMAGE,
    NOISE,
    OTHER,
    READOUT,
)

_KIND = "a Siemens raw file"
_COUNTERS = {
    "line": "Lin",
    "partition": "Par",
    "slice": "Sli",
    "repetition": "Rep",
    "set": "Set",
    "phase": "Phs",
    "echo": "Eco",
    "average": "Ave",
    **dict(zip(FREE_COUNTERS, ("Ida", "Idb", "Idc", "Idd", "Ide"), strict=False)),
}
_NOT_IMAGE_DATA = (
    "ACQEND",
    "SYNCDATA",
    "PHASCOR",
    "PHASESTABSCAN",
    "REFPHASESTABSCAN",
    "RTFEEDBACK",
    "HPFEEDBACK",
    "RETRO_DUMMYSCAN",
    "noname60",  # twixtools leaves these out too.
)


def read(path: Path, tracing: Tracing, force: bool, stack: ExitStack) -> RawScan:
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
        blocks, table = _tabulate(measurements)
        image = table["id"][table["kind"] == IMAGE]
        head = blocks[image[0]].mdh if len(image) else last.mdh
        encoding = protocol.encoding(measurements[-1], head)
        scaled, factors = table["scaled"].copy(), None
        if scaled.any():
            factors = protocol.correction_factors(measurements[-1], head.UsedChannels)
    protocol.check_supported(measurements[-1])
    if factors is None:
        scaled[:] = False
    else:
        scaled &= table["coils"] == len(factors)
        table["scaled"] = False

    file = stack.enter_context(path.open("rb"))

    def samples(index: int) -> np.ndarray:
        blocks[index].fid = file  # Else each block opens the file anew.
        with parsing(_KIND):
            data = blocks[index].data
        return data * factors if scaled[index] else data

    if tracing.trajectory is not None:
        return sort_shots(
            "Siemens", table, samples, None, encoding, tracing, force, stack
        )
    return sort_readouts("Siemens", table, samples, encoding, force, stack)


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


def _tabulate(measurements: list[protocol.Measurement]) -> tuple[list[Any], np.ndarray]:
    """The blocks of the last measurement and of the latest noise scan, with their table."""
    blocks: list[Any] = []
    tables: list[np.ndarray] = []
    for measurement in reversed(measurements):
        kinds = _kinds(measurement["mdb"])
        wanted = np.flatnonzero(kinds == NOISE if tables else kinds != OTHER)
        chosen = [measurement["mdb"][index] for index in wanted]
        tables.append(_table(chosen, kinds[wanted], measurement))
        blocks += chosen
        if NOISE in kinds:
            break
    table = np.concatenate(tables)
    table["id"] = np.arange(len(table))
    return blocks, table


def _flagged(blocks: list[Any], *names: str) -> np.ndarray:
    from twixtools.mdh_def import mask_dict

    bits = sum(1 << mask_dict[name] for name in names)
    return np.array([block.mdh.EvalInfoMask & bits > 0 for block in blocks], bool)


def _kinds(blocks: list[Any]) -> np.ndarray:
    return np.select(
        [
            _flagged(blocks, "NOISEADJSCAN"),
            _flagged(blocks, *_NOT_IMAGE_DATA),
            _flagged(blocks, "PATREFSCAN") & ~_flagged(blocks, "PATREFANDIMASCAN"),
        ],
        [NOISE, OTHER, CALIBRATION],
        IMAGE,
    )


def _table(
    blocks: list[Any], kinds: np.ndarray, measurement: protocol.Measurement
) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    table = np.zeros(len(blocks), READOUT)
    if not blocks:
        return table
    raw = b"".join(bytes(block.mdh) for block in blocks)
    heads = np.frombuffer(raw, np.dtype(type(blocks[0].mdh)))
    table["kind"], table["dwell"] = kinds, protocol.dwell(measurement)
    table["coils"], table["centre"] = heads["UsedChannels"], heads["CenterCol"]
    table["start"] = heads["CutOff"]["Pre"]
    table["stop"] = heads["SamplesInScan"] - heads["CutOff"]["Post"]
    table["reversed"] = _flagged(blocks, "REFLECT")
    table["scaled"] = _flagged(blocks, "RAWDATACORRECTION")
    for ours, theirs in _COUNTERS.items():
        table[ours] = heads["Counter"][theirs]
    for index in np.flatnonzero(kinds == NOISE):
        length, vb = int(heads["SamplesInScan"][index]), not blocks[0].version_is_ve
        table["dwell"][index] = protocol.noise_dwell(measurement, length, vb)
    position, quaternions = (
        heads["SliceData"]["SlicePos"],
        heads["SliceData"]["Quaternion"],
    )
    table["position"] = np.stack([position[a] for a in ("Sag", "Cor", "Tra")], axis=1)
    if (oriented := quaternions.any(axis=1)).any():
        # The scalar comes first, and the matrix's columns are phase, readout and slice.
        rotations = Rotation.from_quat(np.roll(quaternions[oriented], -1, axis=1))
        table["directions"][oriented] = rotations.as_matrix().swapaxes(1, 2)[
            :, [1, 0, 2]
        ]
    return table
