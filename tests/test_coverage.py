import numpy as np
import pytest

from deepinv_dgec.coverage import is_fully_sampled

ROW, COLUMN = np.mgrid[-32:32, -24:24]
RANDOM = np.random.default_rng(0).random(ROW.shape)
CASES = {
    "padded": (abs(COLUMN) < 12, True),
    "partial Fourier": ((COLUMN > -10) & (ROW < 20), True),
    "shutter and partial Fourier": (
        (np.hypot(ROW / 30, COLUMN / 16) < 1) & (COLUMN > -8),
        True,
    ),
    "true zeros": (RANDOM > 0.02, True),
    "one column missing": (COLUMN != 3, False),
    "one row missing": (ROW != 3, False),
    "points": (RANDOM > 0.1, False),
    "chequered": ((ROW + COLUMN) % 2 == 0, False),
}


@pytest.mark.parametrize("case", CASES)
def test_only_gaps_that_alias_count(case):
    mask, full = CASES[case]
    assert is_fully_sampled(mask[None]) is full
