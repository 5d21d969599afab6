"""ISMRMRD raw data in HDF5."""

from __future__ import annotations

from contextlib import ExitStack

import h5py
import numpy as np

from deepinv_dgec.io import readouts
from deepinv_dgec.io.encoding import parse_header, unsupported
from deepinv_dgec.io.errors import parsing
from deepinv_dgec.io.limits import MAX_READOUTS, check_total
from deepinv_dgec.io.raw import RawScan

_COUNTERS = {
    "line": "kspace_encode_step_1",
    "partition": "kspace_encode_step_2",
    "echo": "contrast",
    **{name: name for name in ("slice", "repetition", "set", "phase")},
}


def groups(file: h5py.File) -> dict[str, h5py.Group]:
    """The ISMRMRD data sets in an HDF5 file."""
    return {
        name: group
        for name, group in file.items()
        if isinstance(group, h5py.Group) and "xml" in group and "data" in group
    }


def read(group: h5py.Group, stack: ExitStack) -> RawScan:
    """Open an ISMRMRD data set."""
    data = group["data"]
    check_total(data.size, MAX_READOUTS, "readouts")
    with parsing("an ISMRMRD file"):
        xml = group["xml"][0]
        # HDF5 loads the samples along with the headers, so take few at a time.
        heads = np.concatenate(
            [data[i : i + 256]["head"].copy() for i in range(0, len(data), 256)]
        )
        table = _table(heads)
    encoding = parse_header(xml)
    if heads["trajectory_dimensions"][table["kind"] == readouts.IMAGE].any():
        raise unsupported("non-Cartesian (its readouts carry a trajectory)")

    def samples(index: int) -> np.ndarray:
        shape = (heads[index]["active_channels"], heads[index]["number_of_samples"])
        with parsing("an ISMRMRD file"):
            return data[index]["data"].view(np.complex64).reshape(shape)

    return readouts.sort_readouts("ISMRMRD", table, samples, encoding, stack)


def _table(heads: np.ndarray) -> np.ndarray:
    def flagged(*flags: int) -> np.ndarray:
        return heads["flags"] & np.uint64(sum(1 << (n - 1) for n in flags)) > 0

    table = np.zeros(len(heads), readouts.READOUT)
    table["id"] = np.arange(len(heads))
    table["kind"] = np.select(
        [
            flagged(19),
            flagged(23, 24, *range(26, 32)),  # Navigators, dummies and corrections.
            flagged(20) & ~flagged(21),
            heads["encoding_space_ref"] > 0,
        ],
        [readouts.NOISE, readouts.OTHER, readouts.CALIBRATION, readouts.OTHER],
        readouts.IMAGE,
    )
    table["reversed"] = flagged(22)
    table["coils"] = heads["active_channels"]
    table["start"] = heads["discard_pre"]
    table["stop"] = heads["number_of_samples"].astype(int) - heads["discard_post"]
    table["centre"] = heads["center_sample"]
    table["dwell"] = heads["sample_time_us"]
    table["position"] = heads["position"]
    directions = [heads[f"{axis}_dir"] for axis in ("read", "phase", "slice")]
    table["directions"] = np.stack(directions, axis=1)
    for ours, theirs in _COUNTERS.items():
        table[ours] = heads["idx"][theirs]
    return table
