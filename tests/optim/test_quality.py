"""Floors on the default run, so that no change loses quality or adds iterations unseen."""

import pytest

from deepinv_dgec import DGEC


# The PSNR and the iterations are those of release 0.2.0. Stopping one iteration sooner costs about 0.1 dB.
@pytest.mark.parametrize(
    "coils, sampling, acceleration, size, snr, least_psnr, most_iterations",
    [
        (1, "points", 3, (128, 128), 40, 46.56, 17),
        (1, "lines", 3, (128, 128), 40, 35.97, 19),
        (4, "points", 6, (128, 128), 40, 48.85, 11),
        (8, "lines", 4, (128, 128), 40, 47.54, 15),
        (4, "points", 4, (93, 71), 40, 49.26, 10),
        (4, "equispaced", 3, (128, 128), 20, 38.07, 7),
        (4, "points", 1, (64, 64), 20, 42.04, 4),
        (8, "lines", 2, (96, 96), 70, 71.32, 18),
    ],
)
def test_default_run(
    scan, psnr, coils, sampling, acceleration, size, snr, least_psnr, most_iterations
):
    x, y, physics = scan(coils, sampling, acceleration, size, snr)
    result = DGEC().solve(y, physics)
    assert psnr(result.image, x) > least_psnr - 0.1
    assert result.iterations[0] <= most_iterations + 1
