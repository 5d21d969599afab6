"""ISMRMRD raw data in HDF5."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

import h5py
import ismrmrd
import numpy as np

from deepinv_dgec.io.encoding import Encoding, parse_header
from deepinv_dgec.io.errors import doubt, parsing
from deepinv_dgec.io.limits import MAX_READOUTS, check_total
from deepinv_dgec.io.noncartesian.counters import Points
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
    PLACE,
    READOUT,
    Samples,
    energy_by,
    found_in,
)
from deepinv_dgec.layout import spread

_KIND = "an ISMRMRD file"
_COUNTERS = {
    "line": "kspace_encode_step_1",
    "partition": "kspace_encode_step_2",
    "echo": "contrast",
    **{name: name for name in ("slice", "repetition", "set", "phase", "average")},
}
_NOT_IMAGE_DATA = (
    ismrmrd.ACQ_IS_NAVIGATION_DATA,
    ismrmrd.ACQ_IS_PHASECORR_DATA,
    ismrmrd.ACQ_IS_HPFEEDBACK_DATA,
    ismrmrd.ACQ_IS_DUMMYSCAN_DATA,
    ismrmrd.ACQ_IS_RTFEEDBACK_DATA,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION_REFERENCE,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION,
)


def groups(file: h5py.File) -> dict[str, h5py.Group]:
    """The ISMRMRD data sets in an HDF5 file."""
    return {
        name: group
        for name, group in file.items()
        if isinstance(group, h5py.Group) and "xml" in group and "data" in group
    }


def read(group: h5py.Group, tracing: Tracing, force: bool, stack: ExitStack) -> RawScan:
    """Open an ISMRMRD data set."""
    data = group["data"]
    check_total(data.size, MAX_READOUTS, "readouts")
    with parsing(_KIND):
        xml = group["xml"][0]
        # HDF5 loads the samples along with the headers, so take few at a time.
        heads = np.concatenate(
            [data[i : i + 256]["head"].copy() for i in range(0, len(data), 256)]
        )
        table = _table(heads)
    image = table[(table["kind"] == IMAGE) & (table["encoding"] == 0)]
    traced = image[heads["trajectory_dimensions"][image["id"]] > 0]
    encoding = parse_header(xml)
    if encoding.parameters.get("pilottone") == "1":
        table["start"] = np.maximum(table["start"], 3)
        table["stop"] = np.minimum(table["stop"], heads["number_of_samples"] - 1)
    chopped = encoding.parameters.get("chopy") in ("0", "false")
    negated = chopped & (table["line"] % 2 == 1)

    def samples(index: int) -> np.ndarray:
        shape = (heads[index]["active_channels"], heads[index]["number_of_samples"])
        with parsing(_KIND):
            values = data[index]["data"].view(np.complex64).reshape(shape)
        return -values if negated[index] else values

    def points(index: int) -> np.ndarray:
        with parsing(_KIND):
            return data[index]["traj"].reshape(heads[index]["number_of_samples"], -1)

    if tracing.trajectory is not None or (
        len(traced) and not _on_a_grid(traced, points)
    ):
        encoding = _find_partitions(table, samples, encoding, force)
        return sort_shots(
            "ISMRMRD", table, samples, points, encoding, tracing, force, stack
        )
    if len(traced) and encoding.trajectory == "other":
        encoding.trajectory = "cartesian"
    if encoding.from_ge and (last := encoding.last[0]):
        # Its fast spin echoes end with reference echoes, numbered as further lines.
        table["kind"][(table["kind"] == IMAGE) & (table["line"] > last)] = OTHER
    encoding = _find_partitions(table, samples, encoding, force)
    return sort_readouts("ISMRMRD", table, samples, encoding, force, stack)


def _table(heads: np.ndarray) -> np.ndarray:
    def flagged(*flags: int) -> np.ndarray:
        return heads["flags"] & np.uint64(sum(1 << (n - 1) for n in flags)) > 0

    table = np.zeros(len(heads), READOUT)
    table["id"] = np.arange(len(heads))
    table["encoding"] = heads["encoding_space_ref"]
    both = flagged(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING)
    table["kind"] = np.select(
        [
            flagged(ismrmrd.ACQ_IS_NOISE_MEASUREMENT),
            flagged(*_NOT_IMAGE_DATA),
            np.where(
                both,
                table["encoding"] > 0,
                flagged(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION),
            ),
        ],
        [NOISE, OTHER, CALIBRATION],
        IMAGE,
    )
    table["reversed"] = flagged(ismrmrd.ACQ_IS_REVERSE)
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
    for name, values in zip(FREE_COUNTERS, heads["idx"]["user"].T, strict=True):
        table[name] = values
    # siemens_to_ismrmrd gives this flag to image lines that need the raw-data correction.
    # A true coil correction scan measures the lines of the image once more.
    table["scaled"] = flagged(ismrmrd.ACQ_IS_SURFACECOILCORRECTIONSCAN_DATA)
    marked, plain = ((table["kind"] == IMAGE) & (table["scaled"] == s) for s in (1, 0))
    if found_in(table[marked], table[plain], [*PLACE, "average"]).all():
        table["kind"][marked] = OTHER
    return table


def _on_a_grid(rows: np.ndarray, points: Points) -> bool:
    """Whether stored coordinates follow linearly from the sample, line and partition numbers."""
    numbers, coordinates = [], []
    for row in rows[np.unique(np.linspace(0, len(rows) - 1, 64).astype(int))]:
        kept = np.arange(row["start"], row["stop"])
        along = (kept - row["centre"]) * (-1 if row["reversed"] else 1)
        terms = np.broadcast_arrays(
            along, row["line"], row["partition"], row["reversed"], 1.0
        )
        numbers.append(np.stack(terms, axis=1))
        coordinates.append(
            points(row["id"])[kept, :2]
        )  # A third column may hold weights.
    grid, stored = np.concatenate(numbers), np.concatenate(coordinates)
    misfit = np.abs(grid @ np.linalg.lstsq(grid, stored, rcond=None)[0] - stored)
    return bool(misfit.max() <= 1e-3 * np.abs(stored).max())


def _find_partitions(
    table: np.ndarray, samples: Samples, encoding: Encoding, force: bool
) -> Encoding:
    """Move partitions out of the slice counter, where GE's converter puts them."""
    rows, volume = table[table["kind"] == IMAGE], encoding.matrix[2] > 1
    if not (volume or encoding.from_ge) or not len(rows) or np.ptp(rows["partition"]):
        return encoding
    energy = energy_by("slice", rows, samples, encoding.middle[0])[1]
    central = abs(energy.argmax() - len(energy) // 2) <= 2
    if not (central and energy.max() > 10 * np.median(energy) and spread(energy) < 4):
        return encoding
    if not volume:
        doubt(
            "its slices peak in the middle, as the partitions of 3-D k-space do, and its "
            "header states a 2-D scan",
            "they are slices",
            force,
        )
        return encoding
    table["partition"], table["slice"] = table["slice"], 0
    # That converter also gives the spacing of the slices for their extent.
    extent = [1, 1, encoding.matrix[2] if encoding.from_ge else 1]
    return replace(
        encoding,
        fov=encoding.fov * extent,
        recon_fov=encoding.recon_fov * extent,
        slices=1,
    )
