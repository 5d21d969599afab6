"""What the protocol in a Siemens raw file says about its scan."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from deepinv_dgec.io.encoding import Encoding, unsupported

#: A measurement as twixtools returns it.
Measurement = dict[str, Any]

#: ``ucRefScanMode``. In the interleaved modes, the readouts show which lines are the image's.
_CALIBRATION = {2: "embedded", 4: "separate", 8: "separate"}
_TRAJECTORIES = {0: "cartesian", 1: "cartesian", 2: "radial", 4: "spiral"}
_NOISE_DWELL = {"adjcoilsens": 5.0, "adjquietcoilsens": 4.0}
# An empty pair of braces stands for zero.
_VALUE = r"\{\s*(?:<Precision>\s*\d+\s+)?([-+.\deE]*)\s*\}\s*"
#: Where the correction factors are declared, and one coil's entry, from VD on and on VB.
_FACTORS = (
    (
        '"dRawDataCorrectionFactorIm">',
        rf'\{{\s*\{{\s*"[^"]*"\s*\}}\s*\{{[^{{}}]*\}}\s*{_VALUE * 2}\}}',
    ),
    ('"axRawDataCorrectionFactor">', rf"\{{\s*{_VALUE * 2}\}}"),
)


def _setting(measurement: Measurement, path: str, default: Any) -> Any:
    """An entry such as ``sPat.lAccelFactPE``. The scanner leaves out those that are zero."""
    *groups, name = path.split(".")
    entries = measurement["hdr"]["MeasYaps"]
    for group in groups:
        entries = entries.get(group, {})
    return entries.get(name, default)


def _is_pulseq(measurement: Measurement) -> bool:
    return "pulseq" in str(_setting(measurement, "tSequenceFileName", "")).lower()


def check_supported(measurement: Measurement) -> None:
    """Refuse the kinds of scan that would come out wrong."""
    for path, kind in (
        ("sFastImaging.lEPIFactor", "EPI"),
        ("sSliceAcceleration.lMultiBandFactor", "simultaneous multi-slice"),
    ):
        if _setting(measurement, path, 1) > 1:
            raise unsupported(kind)


def encoding(measurement: Measurement, head: Any) -> Encoding:
    """The grid of a measurement, given the header of one of its imaging readouts."""
    protocol = measurement["hdr"]["MeasYaps"]
    kspace, first = protocol["sKSpace"], protocol["sSliceArray"]["asSlice"][0]
    volume = kspace.get("ucDimension") == 4
    base, lines = kspace["lBaseResolution"], kspace["lPhaseEncodingLines"]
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
        matrix=np.array([2 * base, lines, partitions]),
        fov=fov * oversampling,
        recon_matrix=np.array([base, round(base * fov[1] / fov[0]), images]),
        recon_fov=fov,
        centre=(head.CenterLin, head.CenterPar),
        # The protocol states no limit, and sequences round its lines up to whole shots.
        last=(int(lines * oversampling[1] * 17 / 16), None),
        slices=_setting(measurement, "sSliceArray.lSize", 1),
        acceleration=_setting(measurement, "sPat.lAccelFactPE", 1),
        calibration=_CALIBRATION.get(_setting(measurement, "sPat.ucRefScanMode", 0)),
        vendor="siemens",
        dummy=_is_pulseq(measurement),
        trajectory=_TRAJECTORIES.get(
            _setting(measurement, "sKSpace.ucTrajectory", 1), "other"
        ),
    )


def dwell(measurement: Measurement) -> float:
    """Microseconds between the samples of an imaging readout; zero if unknown."""
    nanoseconds = _setting(measurement, "sRXSPEC.alDwellTime", [0])[0]
    return 0 if _is_pulseq(measurement) else nanoseconds / 1000


def noise_dwell(measurement: Measurement, samples: int, vb: bool) -> float:
    """Microseconds between the samples of a noise scan, as siemens_to_ismrmrd has them."""
    name = str(_setting(measurement, "tProtocolName", "")).lower()
    baseline = str(_setting(measurement, "sProtConsistencyInfo.tBaselineString", ""))
    software = str(measurement["hdr"].get("Dicom", {}).get("SoftwareVersions", ""))
    if name in _NOISE_DWELL:
        return _NOISE_DWELL[name]
    if "NXVA" in baseline or "XA" in software:
        return 5.0
    return 1e6 / (130 * samples) if vb or "_VB" in baseline else 7680 / samples


def correction_factors(measurement: Measurement, coils: int) -> np.ndarray | None:
    """The raw-data correction ``[coils, 1]``, if the header holds a factor for each coil."""
    text = measurement["hdr_str"].tobytes().decode("latin1")
    found = [
        re.findall(entry, run[0])
        for declaration, entry in _FACTORS
        for part in text.split(declaration)[1:]
        # The first run of entries is that of the coils in use.
        if (run := re.search(rf"(?:{entry}\s*)+", part[: 2**16]))
    ]
    assigned = re.findall(
        r"axRawDataCorrectionFactor\[0\]\[(\d+)\]\.d(Re|Im)\s*=\s*(\S+)", text
    )
    parts = {(int(coil), part): value for coil, part, value in assigned}
    found.append([[parts.get((c, p), "") for p in ("Re", "Im")] for c in range(coils)])
    for pairs in found:
        values = np.trim_zeros(
            [complex(*(float(p or 0) for p in pair)) for pair in pairs], "b"
        )
        if len(values) == coils and all(values):
            return np.array(values, np.complex64)[:, None]
    return None
