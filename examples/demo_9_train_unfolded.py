"""
Training through the iterations
===============================

With ``unfold=True``, gradients pass through every iteration of :class:`~deepinv_dgec.DGEC`, so ``deepinv.Trainer``
can train its denoiser on the quality of the final image.

This is a toy: a tiny network, three iterations, half a slice and a few seconds. ``DGEC(unfold=True)`` fine-tunes the
packaged network in the same way, but that needs many more images and a much smaller learning rate.
"""

# %%
import warnings

import deepinv as dinv
import matplotlib.pyplot as plt
import torch
from torch import nn
from torch.utils.data import DataLoader

from deepinv_dgec import DGEC, CorrCorr
from deepinv_dgec.demo import head_slice, simulate_scan
from deepinv_dgec.optim import DivergenceWarning
from deepinv_dgec.physics import PointMaskGenerator
from deepinv_dgec.plots import plot_recoveries

torch.manual_seed(0)

# %%
# The model
# ---------
# The denoiser is a small network like that of :doc:`demo_6_train_backbone`. It starts out by changing nothing, so the
# first runs diverge, and D-GEC falls back on their best iterates.

warnings.simplefilter("ignore", DivergenceWarning)


class Backbone(nn.Sequential):
    def forward(self, pair):
        return pair[:, :2] - super().forward(pair)


first, middle, last = (
    nn.Conv2d(*channels, 3, padding=1, bias=False)
    for channels in [(4, 16), (16, 16), (16, 2)]
)
nn.init.zeros_(last.weight)
denoiser = CorrCorr(Backbone(first, nn.ReLU(), middle, nn.ReLU(), last))
model = DGEC(denoiser, unfold=True, max_iter=3)

# %%
# The scans
# ---------
# Train on patches of the slice's lower half, each measured with a mask of its own. Test on a part of the upper half.

x = head_slice()
patches = x[0, :, 128:224, 64:192].unfold(1, 32, 16).unfold(2, 32, 16)
patches = patches.flatten(1, 2).transpose(0, 1)
dataset = dinv.datasets.TensorDataset(x=patches, use_dict_output=True)
masks = PointMaskGenerator((32, 32), 3, rng=torch.Generator().manual_seed(0))
physics = dinv.physics.MRI(
    img_size=(32, 32), noise_model=dinv.physics.GaussianNoise(0.003)
)

test_image = x[..., 32:128, 80:176]
test_mask = PointMaskGenerator((96, 96), 3).step(seed=1)["mask"]
y, test_physics = simulate_scan(test_image, test_mask, n_coils=1)
with torch.no_grad():
    images = {
        "zero filling": test_physics.A_adjoint(y),
        "before training": model(y, test_physics),
    }

# %%
# Train
# -----

trainer = dinv.Trainer(
    model,
    physics=physics,
    physics_generator=masks,
    online_measurements=True,
    train_dataloader=DataLoader(dataset, batch_size=5, shuffle=True),
    optimizer=torch.optim.Adam(model.parameters(), lr=1e-2),
    epochs=8,
    device="cpu",
    non_blocking_transfers=False,
    save_path=None,
    show_progress_bar=False,
)
trainer.train()

# %%
# Test
# ----

with torch.no_grad():
    images["after training"] = model.eval()(y, test_physics)
plot_recoveries(test_image, images, figure=plt.figure())
plt.show()
