"""Averages, whichever file they come from."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from deepinv_dgec.io.averages import merge_averages
from deepinv_dgec.io.fourier import to_image, to_kspace

LINE = np.arange(48)


@pytest.fixture
def k(make_kspace):
    return make_kspace(8, 48, 48)


@pytest.fixture(params=["array", "readouts"])
def read(request, tmp_path, ismrmrd_header, write_ismrmrd, lines, read_scan):
    def array(averages, force=False):
        np.save(tmp_path / "k.npy", averages)
        return read_scan(tmp_path / "k.npy", axes="acxy", domain="kspace", force=force)[
            0, 0
        ]

    def readouts(averages, force=False):
        rows = [
            row
            for a, kspace in enumerate(averages)
            for row in lines(kspace, np.flatnonzero(kspace.any(axis=(0, 1))), average=a)
        ]
        return read_scan(write_ismrmrd(ismrmrd_header((48, 48, 1)), rows), force=force)[
            0, 0
        ]

    return array if request.param == "array" else readouts


@pytest.mark.parametrize("phase", [0, 0.3, 2.5, np.pi])
def test_averages_are_aligned_to_the_first(k, read, phase):
    averages = [0.9 * k, 1.1 * k * np.exp(1j * phase), k * (LINE < 30) * 1j]
    assert_allclose(read(averages), k, atol=1e-4)


def test_what_differs_by_more_than_a_phase_is_refused(k, read):
    echo = to_kspace(to_image(k) * np.exp(2j * np.linspace(-1, 1, 48)))
    with pytest.raises(ValueError, match=r"as echoes or frames do.*force=True"):
        read([k, echo])
    assert read([k, echo], force=True).any()


@pytest.mark.parametrize("phase", [0.2, 0.5, -2, np.pi])
def test_alternate_lines_are_merged_only_in_phase(k, read, phase):
    even, odd = k * (LINE % 2 == 0), k * (LINE % 2 == 1)
    assert_allclose(read([even, odd, even]), k, atol=1e-6)
    with pytest.raises(ValueError, match="disagree in phase"):
        read([even, odd * np.exp(1j * phase), even])


@pytest.mark.parametrize(("step", "count"), [(2, 2), (3, 3), (4, 2)])
def test_a_calibration_of_another_contrast_aligns_alternate_lines(k, step, count):
    shading = np.exp((0.5 + 2j) * np.linspace(-1, 1, 48) ** 2)
    calibration = to_kspace(to_image(k) * shading) * (abs(LINE - 23.5) < 12)
    masks = [LINE % step == a * step // count for a in range(count)]
    averages = [k * mask * np.exp(2.8j * a) for a, mask in enumerate(masks)]
    found, wanted = merge_averages(averages, False, calibration), k * sum(masks)
    assert np.linalg.norm(found - wanted) < 0.02 * np.linalg.norm(wanted)


@pytest.mark.parametrize("level", [0.01, 0.3, 30])
@pytest.mark.parametrize("coils", [1, 8])
def test_noise_is_no_disagreement(k, level, coils):
    draws = np.random.default_rng(1).normal(0, level, (3, coils, 48, 96)).view(complex)
    averages = k[:coils] + draws
    assert_allclose(merge_averages(averages, False, tolerance=0.01), averages.mean(0))
