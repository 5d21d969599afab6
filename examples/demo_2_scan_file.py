"""
From a file to an image and its error map
=========================================

:func:`~deepinv_dgec.reconstruct` needs nothing but k-space. It finds the mask, the noise and the
coil maps by itself.
"""

# %%
from pathlib import Path
from pprint import pprint
from tempfile import TemporaryDirectory

import h5py
import matplotlib.pyplot as plt
import torch

from deepinv_dgec import reconstruct
from deepinv_dgec.demo import head_slice, simulate_scan
from deepinv_dgec.io import open_scan, write_images
from deepinv_dgec.scan import undersample, zero_filled
from deepinv_dgec.tensors import to_complex

# %%
# A file to read
# --------------
# Simulate eight coils, keep a quarter of the columns, and store them as fastMRI does. With a scan of
# your own, skip this step.

x = head_slice()
y, physics = simulate_scan(x, torch.ones(256, 256), n_coils=8, snr=30)
truth = zero_filled(to_complex(physics.A(x))[0, 0])

folder = TemporaryDirectory()
path = Path(folder.name, "scan.h5")
with h5py.File(path, "w") as file:
    file["kspace"] = undersample(to_complex(y)[:, 0], 4).numpy()

# %%
# Read, reconstruct and write
# ---------------------------
# The file's header, and any noise or calibration scan in it, are used too.

with open_scan(path) as scan:
    print(scan)
    result = reconstruct(scan)
    kspace = scan.read(0)[0]  # the first frame of the first slice: [coils, H, W]

pprint(result.report[0])

write_images(path.with_name("image.nii.gz"), result.image)
folder.cleanup()

# %%
# The error map
# -------------
# The map is predicted without the truth. It gives each pixel's rms error, so it is smoother than the
# one error that occurred. It also counts the error of the phase, which the magnitudes on the right
# do not show. :doc:`/error` says how far to trust it.

image = result.image.abs()
actual = (image - truth).abs()
grey = {"cmap": "gray", "vmin": 0, "vmax": truth.max()}
heat = {"cmap": "inferno", "vmin": 0, "vmax": actual.quantile(0.999)}
panels = {
    "zero filling": (zero_filled(kspace), grey),
    "D-GEC": (image, grey),
    "predicted rms error": (result.error, heat),
    "error of the magnitude": (actual, heat),
}
figure, row = plt.subplots(1, 4, figsize=(11, 2.9), layout="constrained")
for axes, (title, (values, style)) in zip(row, panels.items(), strict=True):
    shown = axes.imshow(values.numpy(), **style)
    axes.set_title(title)
    axes.set_axis_off()
figure.colorbar(shown, ax=row[-1], shrink=0.9, extend="max")
plt.show()

# %%
# From a shell, this command reads and writes the same files:
#
# .. code-block:: console
#
#     $ dgec reconstruct scan.h5 image.nii.gz --error-map error.nii.gz
