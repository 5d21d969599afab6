"""Siemens raw files."""

import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from deepinv_dgec.io import open_scan, protocol

twixtools = pytest.importorskip("twixtools")

PROTOCOL = """### ASCCONV BEGIN ###
sKSpace.lBaseResolution = 16
sKSpace.lPhaseEncodingLines = 24
sKSpace.ucDimension = 2
sSliceArray.asSlice[0].dReadoutFOV = 32
sSliceArray.asSlice[0].dPhaseFOV = 48
sSliceArray.asSlice[0].dThickness = 5
sRXSPEC.alDwellTime[0] = 1000
{}
### ASCCONV END ###"""
PULSEQ = r'tSequenceFileName = "%CustomerSeq%\Pulseq"'
FACTORS = np.array([-7 + 3j, 2, 4j, 0.5 - 1j])
#: The ways in which headers hold them. Empty braces are zeros.
FACTOR_HEADERS = [
    """<ParamDouble."dRawDataCorrectionFactorIm"> { <Precision> 16 } } }
    { { { "H1" } { 1.1 } { -7.0 } { 3.0 } } { { "H2" } { 0.9 } { 2.0 } { } }
    { { "H3" } { } { } { 4e0 } } { { "H4" } { 1 } { 0.5 } { -1 } } }
    { { { "BC" } { 90 } { 2 } { 1 } } }""",
    """<ParamArray."axRawDataCorrectionFactor"> { <Default> <ParamArray.""> { }
    { {  { -7 }  { 3 } } {  { 2 }  { } } {  { }  { 4 } } {  { 0.5 }  { -1 } } {  { }  { } } } }""",
    "\n".join(
        f"axRawDataCorrectionFactor[0][{coil}].d{name} = {part}"
        for coil, factor in enumerate(FACTORS)
        for name, part in (("Re", factor.real), ("Im", factor.imag))
        if part
    ),
]


@pytest.fixture
def write_twix(tmp_path, lines, noise):
    """Writes an adjustment with a noise scan, and then the readouts."""

    def measurement(readouts, extra):
        text = PROTOCOL.format(extra).encode()
        body = b"MeasYaps\0" + struct.pack("<I", len(text)) + text
        header = struct.pack("<II", len(body) + 8, 1) + body
        blocks = []
        for samples, fields in readouts:
            block = twixtools.mdb.Mdb_local(np.ascontiguousarray(samples))
            block.mdh.CenterLin, block.mdh.CenterCol = 12, samples.shape[1] // 2
            block.mdh.SliceData.Quaternion[:] = [0.5**0.5, 0, 0, 0.5**0.5]
            for name, value in ({"flag": "ONLINE"} | fields).items():
                if name == "flag":
                    for flag in value.split():
                        block.add_flag(flag)
                else:
                    setattr(block.mdh.Counter, name.replace("line", "Lin"), value)
            blocks.append(block)
        return {"hdr_str": np.frombuffer(header, "S1"), "mdb": blocks}

    def write(readouts, extra="", adjustment=""):
        before = [
            (noise(), {"flag": "NOISEADJSCAN"}),
            *lines(noise(64).reshape(4, 32, 2)),
        ]
        scans = [measurement(before, adjustment), measurement(readouts, extra)]
        (tmp_path / "meas.DAT").unlink(missing_ok=True)
        twixtools.write_twix(scans, str(tmp_path / "meas.DAT"))
        return tmp_path / "meas.DAT"

    return write


@pytest.mark.parametrize("separate", [False, True])
def test_siemens(make_kspace, write_twix, separate, lines):
    kspace, even, middle = (
        make_kspace(),
        np.arange(24) % 2 == 0,
        abs(np.arange(24) - 11.5) < 4,
    )
    readouts = lines(kspace, np.flatnonzero(even)) + lines(kspace, [3], flag="PHASCOR")
    if separate:
        readouts += lines(3 * kspace, range(8, 16), first=8, flag="PATREFSCAN")
    else:
        readouts += lines(kspace, range(9, 16, 2), flag="PATREFSCAN")
    with open_scan(
        write_twix(readouts, f"sPat.ucRefScanMode = {2 + 2 * separate}")
    ) as scan:
        assert_array_equal(
            scan.read(0)[0], kspace * (even if separate else even | middle)
        )
        if separate:
            assert_array_equal(scan.read_calibration(0), 3 * kspace * middle)
    assert scan.image_size == (16, 24)
    assert scan.noise.real.std() == pytest.approx(2, rel=0.05)
    assert_allclose(
        scan.geometry.affine((16, 24))[:3, :3], np.diag([-2, 2, 5]), atol=1e-5
    )


@pytest.mark.parametrize(
    ("extra", "share", "message"),
    [
        ("sSliceArray.lSize = 2", 1, "states 2 slices and its readouts hold 1"),
        ("sKSpace.lPhaseEncodingLines = 16", 1, "lines run to 23"),
        ("sFastImaging.lEPIFactor = 24", 1, "EPI"),
        ("sKSpace.ucTrajectory = 2", 1, "non-Cartesian"),
        ("sSliceAcceleration.lMultiBandFactor = 2", 1, "multi-slice"),
        *(("", share, "truncated") for share in (0, 0.01, 0.9)),
    ],
)
def test_siemens_refusals(make_kspace, write_twix, extra, share, message, lines):
    path = write_twix(lines(make_kspace()), extra)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=message), open_scan(path):
        pass


@pytest.mark.parametrize("header", FACTOR_HEADERS)
def test_raw_data_correction(make_kspace, write_twix, lines, read_scan, header):
    kspace = make_kspace()
    readouts = lines(kspace, [*range(9), *range(15, 24)])
    readouts += lines(
        kspace / FACTORS[:, None, None], range(9, 15), flag="RAWDATACORRECTION"
    )
    assert_allclose(read_scan(write_twix(readouts, header))[0, 0], kspace, atol=1e-5)
    three_coils = [(samples[:3], fields) for samples, fields in readouts]
    for arguments in (readouts, ""), (three_coils, FACTOR_HEADERS[0]):
        with pytest.raises(ValueError, match="no factor for each coil"):
            read_scan(write_twix(*arguments))


def test_correction_factors_of_a_real_header(real_data):
    path = str(real_data / "files/gre.dat")
    measurement = twixtools.read_twix(
        path, parse_data=False, parse_geometry=False, parse_pmu=False
    )[-1]
    factors = protocol.correction_factors(measurement, 2)
    assert_allclose(factors[:, 0], [2.010299 - 0.193098j, 2.003815 + 0.141164j])


@pytest.mark.parametrize("counter", ["Ida", "Idb", "Idc", "Idd", "Ide"])
def test_free_counters_separate_and_dummies_go(
    make_kspace, write_twix, lines, read_scan, counter
):
    kspace = make_kspace()
    readouts = lines(9 * kspace, [12], flag="RETRO_DUMMYSCAN") + lines(kspace)
    readouts += lines(-2 * kspace, **{counter: 1})
    assert_array_equal(read_scan(write_twix(readouts))[0], [kspace, -2 * kspace])


@pytest.mark.parametrize("mode", [16, 32, 64])
def test_interleaved_calibration_gives_frames(
    make_kspace, write_twix, lines, read_scan, mode
):
    kspace, flag = make_kspace(), "PATREFSCAN PATREFANDIMASCAN"
    readouts = [
        r for t in (0, 1) for r in lines(kspace, range(t, 24, 2), Rep=t, flag=flag)
    ]
    frames = read_scan(write_twix(readouts, f"sPat.ucRefScanMode = {mode}"))[0]
    assert_array_equal(frames, [kspace * (np.arange(24) % 2 == t) for t in (0, 1)])


@pytest.mark.parametrize(
    ("adjustment", "microseconds"),
    [
        ('tProtocolName = "AdjCoilSens"', 5),
        ('tProtocolName = "AdjQuietCoilSens"', 4),
        ('sProtConsistencyInfo.tBaselineString = "NXVA30A_198"', 5),
        ('sProtConsistencyInfo.tBaselineString = "N4_VB17A_LATEST"', 1e6 / 130 / 2000),
        ("", 7680 / 2000),
    ],
)
def test_noise_has_its_own_dwell_time(
    make_kspace, write_twix, lines, noise, adjustment, microseconds
):
    with open_scan(write_twix(lines(make_kspace()), "", adjustment)) as scan:
        kept = np.fft.fftshift(np.fft.ifft(noise(), norm="ortho"), -1)[:, 500:1500]
        ratio = np.linalg.norm(scan.noise) / np.linalg.norm(kept)
    assert ratio**2 == pytest.approx(microseconds, rel=1e-4)


def test_pulseq_has_the_grid_of_its_readouts(make_kspace, write_twix, lines, read_scan):
    kspace = make_kspace(4, 48, 40)
    with pytest.raises(ValueError, match=r"only counts readouts.*force=True"):
        read_scan(write_twix(lines(kspace), PULSEQ))
    for order, force in (range(40), True), (range(39, -1, -1), False):
        with open_scan(write_twix(lines(kspace, order), PULSEQ), force=force) as scan:
            assert_array_equal(scan.read(0)[0], kspace)
            assert (scan.image_size, scan.geometry) == ((48, 40), None)


def test_spokes_with_a_trajectory_from_elsewhere(
    spokes, measure, write_twix, read_traced
):
    points = spokes()
    kspace = measure(points)
    path = write_twix([(kspace[:, n], {"line": n}) for n in range(10)], PULSEQ)
    scan, found, along = read_traced(path, trajectory=points / 32, shape=(32, 32))
    assert_array_equal(found[0, 0], kspace)
    assert_array_equal(along[0, 0], points)
    assert scan.noise is not None and scan.geometry is None
    with pytest.raises(ValueError, match=r"per metre.*shape"):
        read_traced(path, trajectory=points)
