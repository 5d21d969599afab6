"""
A series
========

The frames of a cine, a perfusion scan or a multi-echo scan show the same anatomy, and each samples other lines.
Reconstructed together, they fill each other's gaps.
"""

# %%
import matplotlib.pyplot as plt
import torch

from deepinv_dgec import reconstruct
from deepinv_dgec.demo import head_slice
from deepinv_dgec.physics import LineMaskGenerator, biot_savart_maps
from deepinv_dgec.plots import plot_recoveries
from deepinv_dgec.tensors import fft2c, to_complex

# %%
# We simulate a lesion that takes up a contrast agent and loses it again. Four coils measure a sixth of the lines of
# each of ten frames.

size, time = (128, 128), torch.arange(10.0)
rows, columns = torch.arange(128)[:, None], torch.arange(128)
lesion = torch.hypot(rows - 50.0, columns - 78.0) < 5
curve = (time / 3) ** 2 * torch.exp(2 - 2 * time / 3)
truth = to_complex(head_slice(size))[0] * (1 + lesion * curve[:, None, None])

kspace = fft2c(biot_savart_maps(4, size) * truth[:, None])
noise = torch.randn_like(kspace, generator=torch.Generator().manual_seed(0))
masks = LineMaskGenerator(size, acceleration=6).step(len(time), seed=0)["mask"]
kspace = (kspace + 0.003 * noise) * masks[:, :1]

# %%
# The letter ``t`` marks the frames, which are then reconstructed jointly. For comparison, ``share_maps=True``
# reconstructs them one by one. The lower row shows the errors of the frame in which the lesion is brightest.
# Nothing else changes in this series, so the gain is larger than on a real one.

series = {
    "separate": reconstruct(kspace, share_maps=True).image,
    "joint": reconstruct(kspace, axes="tcxy").image,
}
images = {name: frames[3] for name, frames in series.items()}
plot_recoveries(truth[3], images, figure=plt.figure())
plt.show()

# %%
# Sharing data between the frames has not flattened the lesion's rise and fall.

_, axes = plt.subplots(figsize=(6, 3.4), layout="constrained")
axes.plot(truth[:, lesion].abs().mean(1), "ko", label="truth")
for name, frames in series.items():
    axes.plot(frames[:, lesion].abs().mean(1), label=name)
axes.set(xlabel="frame", ylabel="the lesion's brightness")
axes.legend()
plt.show()
