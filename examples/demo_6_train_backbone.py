"""
Training your own backbone
==========================

:class:`~deepinv_dgec.CorrCorr` wraps any network that maps a noisy image and a noise draw,
``[B,2C,H,W]``, to the clean ``[B,C,H,W]``. ``deepinv.Trainer`` trains it as it is.

This is a toy: a tiny network, half a slice and a few seconds. To train the default network on a
folder of images, see :doc:`/training`.
"""

# %%
from pathlib import Path
from tempfile import TemporaryDirectory

import deepinv as dinv
import matplotlib.pyplot as plt
import torch
from torch import nn
from torch.utils.data import DataLoader

from deepinv_dgec import CorrCorr
from deepinv_dgec.demo import head_slice
from deepinv_dgec.models import save_weights
from deepinv_dgec.physics import SubbandNoise
from deepinv_dgec.plots import plot_recoveries

torch.manual_seed(0)

# %%
# The backbone
# ------------
# Without biases the network is scale-equivariant, so the data's units do not matter.


class Backbone(nn.Module):
    def __init__(self, width=24):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(4, width, 3, padding=1, bias=False),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.ReLU(),
            nn.Conv2d(width, 2, 3, padding=1, bias=False),
        )

    def forward(self, pair):
        return pair[:, :2] - self.layers(pair)


denoiser = CorrCorr(Backbone())

# %%
# Images and noise
# ----------------
# Train on patches of the slice's lower half, and test on a part of the upper half. A physics generator
# gives each patch its own noise level in each subband.

x = head_slice()
train_image, test_image = x[..., 128:, :], x[..., :128, 64:192]
patches = train_image[0].unfold(1, 32, 8).unfold(2, 32, 8).flatten(1, 2).transpose(0, 1)
dataset = dinv.datasets.TensorDataset(x=patches, use_dict_output=True)


class SubbandLevels(dinv.physics.generator.PhysicsGenerator):
    def step(self, batch_size=1, seed=None, **kwargs):
        self.rng_manual_seed(seed)
        return {"sigma": 0.15 * torch.rand(batch_size, 13, generator=self.rng)}


physics = dinv.physics.Denoising(SubbandNoise())
levels = SubbandLevels(rng=torch.Generator().manual_seed(0))

# %%
# Train
# -----
# ``ArtifactRemoval`` passes the physics' ``sigma`` to the denoiser, which draws fresh noise with it.

trainer = dinv.Trainer(
    dinv.models.ArtifactRemoval(denoiser, mode="direct"),
    physics=physics,
    physics_generator=levels,
    online_measurements=True,
    train_dataloader=DataLoader(dataset, batch_size=8, shuffle=True),
    optimizer=torch.optim.Adam(denoiser.parameters(), lr=3e-3),
    epochs=8,
    device="cpu",
    non_blocking_transfers=False,
    save_path=None,
    show_progress_bar=False,
)
trainer.train()

# %%
# Save, load and test
# -------------------
# The loaded denoiser also fits ``DGEC(denoiser)``.

with TemporaryDirectory() as folder:
    path = Path(folder, "backbone.safetensors")
    save_weights(denoiser.backbone, path)
    denoiser = CorrCorr(Backbone(), pretrained=path)

sigma = levels.step(seed=1)["sigma"]
noisy = physics(test_image, sigma=sigma)
images = {"noisy": noisy, "denoised": denoiser(noisy, sigma)}
plot_recoveries(test_image, images, figure=plt.figure())
plt.show()
