import pytest
import torch

from deepinv_dgec import reconstruct
from deepinv_dgec.physics import PointMaskGenerator
from deepinv_dgec.scan.sampling import calibration_region
from deepinv_dgec.scan.spikes import find_spikes
from deepinv_dgec.tensors import fft2c

FULL = torch.ones(64, 64, dtype=torch.bool)


@pytest.mark.parametrize("coils", [1, 6])
@pytest.mark.parametrize("sampling", ["full", "lines", "points"])
def test_spikes_and_nothing_else_are_found(phantom, coils, sampling):
    scan = phantom(coils=coils)
    mask = {
        "full": FULL,
        "lines": scan.lines(4).expand(64, 64),
        "points": PointMaskGenerator((64, 64), 4).step(seed=0)["mask"][0, 0] > 0,
    }[sampling].clone()
    spikes = torch.zeros_like(FULL)
    spikes[[0, 9, 50], [63, 30, 12]] = True
    mask |= spikes
    kspace = scan.kspace * mask
    assert not find_spikes(kspace, mask).any()
    spiked = kspace + 0.3 * kspace.abs().max() * spikes
    for scale in 1e-20, 1e20:
        assert torch.equal(find_spikes(scale * spiked, mask), spikes)


@pytest.mark.parametrize("shift", [0, 5])
def test_the_peaks_of_a_striped_image_are_no_spikes(phantom, shift):
    stripes = 1 + torch.cos(torch.arange(64) * torch.pi / 2).expand(1, 64, 64)
    kspace = fft2c(stripes + 0j) + 0.01 * phantom(coils=1).noise
    assert not find_spikes(kspace.roll(shift, 1), FULL).any()


def test_a_spike_is_left_out_and_reported(phantom, sense):
    scan = phantom()
    kspace = scan.kspace * scan.lines(2, 20)
    kspace[:, 8, 30] += 3 * kspace.abs().max()
    result = reconstruct(kspace, model=sense)
    assert result.report[0]["spikes"] == 1
    assert scan.error(result.image) < 0.03


def test_a_burst_does_not_capture_the_calibration_block(phantom):
    kspace = phantom().kspace
    kspace[:, 6:9, 50] += 3 * kspace.abs().max()
    assert calibration_region(kspace, FULL) == (slice(20, 44), slice(20, 44))
