"""
A radial scan
=============

Given a trajectory, :func:`~deepinv_dgec.reconstruct` finds the density, the noise, the coil maps and the
gradient delays by itself. :doc:`/noncartesian` says how.
"""

# %%
import matplotlib.pyplot as plt
import torch
from deepinv.physics import GaussianNoise

from deepinv_dgec import reconstruct
from deepinv_dgec.demo import head_slice
from deepinv_dgec.physics import TrajectoryMRI, biot_savart_maps, radial_trajectory
from deepinv_dgec.tensors import to_complex

# %%
# A scan with delayed gradients
# -----------------------------
# Four coils measure 40 spokes, an eighth of what this image needs. As on a scanner, the spokes do not run quite where
# they were planned: each is shifted along itself by 0.4 cycles per field of view.

x = head_slice((192, 192))
planned = radial_trajectory(192, spokes=40)
along = torch.nn.functional.normalize(planned[:, -1:], dim=-1)
noise = GaussianNoise(0.002, rng=torch.Generator().manual_seed(0))
scanner = TrajectoryMRI(
    planned + 0.4 * along, biot_savart_maps(4, (192, 192)), noise_model=noise
)
kspace = to_complex(scanner(x))[0, 0]  # [coils, spokes, samples]

# %%
# Reconstruct from the planned trajectory
# ---------------------------------------
# The report gives the delays along the rows and the columns, and their cross term.

result = reconstruct(kspace, trajectory=planned, shape=(192, 192))
print([round(delay, 3) for delay in result.report[0]["delays"]])

truth, image = to_complex(x)[0, 0].abs(), result.image.abs()
grey = {"cmap": "gray", "vmin": 0, "vmax": truth.max()}
heat = {"cmap": "inferno", "vmin": 0, "vmax": 0.04 * truth.max()}
panels = {
    "D-GEC": (image, grey),
    "predicted rms error": (result.error, heat),
    "error of the magnitude": ((image - truth).abs(), heat),
}
figure, row = plt.subplots(1, 4, figsize=(11, 2.9), layout="constrained")
row[0].plot(planned[..., 1].T, planned[..., 0].T, "k", linewidth=0.5)
row[0].set(title="trajectory", aspect="equal")
for axes, (title, (values, style)) in zip(row[1:], panels.items(), strict=True):
    shown = axes.imshow(values.numpy(), **style)
    axes.set_title(title)
    axes.set_axis_off()
figure.colorbar(shown, ax=row[-1], shrink=0.9, extend="max")
plt.show()

# %%
# From a shell, with both arrays in files:
#
# .. code-block:: console
#
#     $ dgec reconstruct kspace.npy image.nii.gz --trajectory planned.npy --shape 192
