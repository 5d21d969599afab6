"""Examples for the error map's network: the evidence and the true error of simulated reconstructions."""

from __future__ import annotations

import warnings

import numpy as np
import torch
from torch import Tensor, nn

from deepinv_dgec.optim import DGEC, DivergenceWarning, State
from deepinv_dgec.optim.error import MIN_STRENGTH
from deepinv_dgec.optim.error_features import (
    Evidence,
    gather_evidence,
    pool_places,
    pool_spectra,
)
from deepinv_dgec.physics import Problem
from deepinv_dgec.scan import reconstruct
from deepinv_dgec.scan.calibration import MIN_CALIBRATION
from deepinv_dgec.scan.evaluation import without_phase_offset
from deepinv_dgec.scan.sampling import calibration_region
from deepinv_dgec.tensors import power, to_complex
from deepinv_dgec.training.dataset import Stream
from deepinv_dgec.training.scans import Draft
from deepinv_dgec.training.targets import draw_target

#: The network's inputs, and the true squared error on the grid of the frequencies and on that of the places.
Examples = dict[str, Tensor]

#: The sides of the scans, and how often each is drawn.
SIZES = {
    80: 0.08,
    96: 0.2,
    121: 0.25,
    144: 0.2,
    176: 0.13,
    224: 0.08,
    256: 0.04,
    320: 0.02,
}


class _Recorder:
    """An error model that only keeps what it is shown."""

    evidence: Evidence | None = None

    def __call__(self, problem: Problem, state: State) -> Tensor:
        self.evidence, self.image = gather_evidence(problem, state), state.image[0]
        return torch.zeros_like(state.image.real)

    def fits(self, denoiser: nn.Module) -> bool:
        return True


def simulate(images: Stream, denoiser: nn.Module, seed: int) -> Examples:
    """
    Reconstruct one scan as a user would, so that its error includes what the preparation gets wrong.

    A scan whose map would be withheld gives nothing.
    """
    rng = np.random.default_rng(seed)
    size = int(rng.choice(list(SIZES), p=list(SIZES.values())))
    target = draw_target(images.image(rng), size, rng, ideal=rng.random() < 0.7)
    draft, ideal = Draft.of([target], rng), rng.random() < 0.85
    scan = draft.measure(rng, torch.device("cpu"), ideal)
    truth, mask = to_complex(scan.x)[0], draft.masks[0, 0]
    kspace = to_complex(scan.y).view(-1, size, size)
    maps = getattr(scan.physics, "coil_maps", torch.ones_like(kspace))
    maps, sigma = (
        maps.reshape(1, -1, *kspace.shape),
        float(scan.physics.noise_model.sigma),
    )
    centre = mask[calibration_region(kspace, mask > 0)]
    estimated = (
        ideal
        and len(kspace) > 1
        and min(centre.shape) >= MIN_CALIBRATION
        and rng.random() < 0.6
    )
    recorder = _Recorder()
    model = DGEC(
        denoiser,
        strength=rng.uniform(MIN_STRENGTH, 1.6) if rng.random() < 0.05 else 1,
        max_iter=int(rng.integers(1, 21)) if rng.random() < 0.08 else 20,
        early_stop=rng.random() < 0.96,
        error_model=recorder,
    )
    with warnings.catch_warnings(action="ignore", category=DivergenceWarning):
        image = reconstruct(
            kspace,
            coil_maps=None if estimated else maps,
            sigma=sigma if rng.random() < (0.1 if estimated else 0.5) else None,
            model=model,
            check_layout=False,
        ).image.cpu()
    if (
        (evidence := recorder.evidence) is None
        or recorder.image.shape != truth.shape
        or not image.any()
    ):
        return {}
    own = recorder.image.cpu()
    scale = image.norm() / own.norm()
    found = without_phase_offset(image, truth[0])[None] if estimated else own * scale
    difference = (found - truth).to(evidence.unit.device) / (
        scale * evidence.unit.sqrt()
    )
    spectrum = power(torch.fft.fft2(difference, norm="ortho"))
    examples = {
        "spectral": evidence.spectral,
        "spatial": evidence.spatial,
        "overall": evidence.overall,
        "spectrum": pool_spectra(spectrum[:, None], evidence.transposed),
        "map": pool_places(power(difference)[:, None]),
    }
    # A second set that holds next to nothing would only add noise to the loss.
    kept = evidence.unit.flatten() > 1e-2 * evidence.unit.max()
    return {name: x[kept].cpu().contiguous() for name, x in examples.items()}
