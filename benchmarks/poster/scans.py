"""The poster's simulated scans: variable-density points at 40 dB SNR, with 1 or 4 coils."""

from __future__ import annotations

from dataclasses import dataclass

from deepinv.physics import LinearPhysics
from torch import Tensor
from torch.nn.functional import pad

from deepinv_dgec.demo import simulate_scan
from deepinv_dgec.physics import PointMaskGenerator

#: Half the side of the poster's images.
SIZE = 176
SNR = 40
#: The coils and the acceleration of each column of the recovery table.
COLUMNS = {
    "1 coil, 1/4": (1, 4),
    "1 coil, 1/8": (1, 8),
    "4 coils, 1/4": (4, 4),
    "4 coils, 1/8": (4, 8),
}


@dataclass(frozen=True)
class Scan:
    """One image ``[1,2,H,W]``, its measurements, and the density that its mask was drawn from."""

    truth: Tensor
    y: Tensor
    physics: LinearPhysics
    density: Tensor


def simulate(images: Tensor, coils: int, acceleration: int) -> list[Scan]:
    """Scan each real image of ``[B,1,H,W]`` with its own mask and noise."""
    size, scans = tuple(images.shape[-2:]), []
    for seed, x in enumerate(pad(images, (0, 0, 0, 0, 0, 1)).split(1)):
        params = PointMaskGenerator(size, acceleration).step(seed=seed)
        y, physics = simulate_scan(x, params["mask"], coils, SNR, seed)
        scans.append(Scan(x, y, physics, params["density"]))
    return scans
