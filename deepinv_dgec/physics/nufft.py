"""The Fourier transform at arbitrary points, by finufft, and what follows from where those points lie."""

from __future__ import annotations

import math
import os
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from types import ModuleType

import torch
from deepinv.physics.nufft import ApplyNUFFT
from torch import Tensor

#: The farthest that the nearest sample may lie from the centre, in Nyquist cells.
_HOLE = 1.5
#: The farthest that a sample may lie, as a multiple of the way to the edge of k-space.
_FARTHEST = 1.5


@cache
def _finufft() -> ModuleType:
    if sys.platform == "darwin":
        # There finufft and torch each bring an OpenMP runtime, and the second aborts. With one thread, they agree.
        os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "True")
    import finufft

    return finufft


@dataclass(frozen=True)
class Trajectory:
    r"""
    Points of k-space, and the transform :math:`\sum_r x_r e^{-2 \pi i k \cdot r} / \sqrt{HW}` of images to them.

    On the points of a grid this is the centred, orthonormal FFT. It runs on the CPU, whatever the device.
    """

    #: ``[shots,samples,2]``, in cycles per field of view. The first coordinate goes with the rows.
    points: Tensor
    #: Boolean ``[shots,samples]``: the points that were measured.
    mask: Tensor
    size: tuple[int, ...]

    def forward(self, images: Tensor) -> Tensor:
        """The samples ``[...,shots,samples]`` of complex images ``[...,H,W]``."""
        return ApplyNUFFT.apply(images, self, False)

    def adjoint(self, samples: Tensor) -> Tensor:
        """The adjoint of :meth:`forward`."""
        return ApplyNUFFT.apply(samples, self, True)

    def op(self, images: Tensor) -> Tensor:
        """:meth:`forward` without autograd, under the name that deepinv calls."""
        return self._run(images, 2, self.mask.shape).mul_(self.mask)

    def adj_op(self, samples: Tensor) -> Tensor:
        """:meth:`adjoint` without autograd."""
        return self._run((samples * self.mask).flatten(-2), 1, self.size)

    def _run(self, x: Tensor, kind: int, shape: tuple[int, ...]) -> Tensor:
        leading = x.shape[: x.ndim - kind]
        angles = self.points.detach().flatten(0, 1).cpu().double()
        angles = (angles * (2 * math.pi / angles.new_tensor(self.size))).to(
            x.real.dtype
        )
        count = math.prod(leading)
        plan = _finufft().Plan(
            kind,
            self.size,
            count,
            # Rounding the points alone leaves an error that grows with the size.
            eps=2 * torch.finfo(x.dtype).eps * max(*self.size, 64),
            isign=3 - 2 * kind,
            dtype=str(x.dtype).removeprefix("torch."),
            # Its threads add up in any order, and the same input must give the same image.
            nthreads=1,
        )
        plan.setpts(*angles.T.contiguous().numpy())
        stack = x.reshape(count, *x.shape[len(leading) :]).contiguous()
        result = torch.from_numpy(plan.execute(stack.numpy(force=True)))
        return (
            result.view(*leading, *shape)
            .to(x.device)
            .mul_(1 / math.sqrt(math.prod(self.size)))
        )

    def require_centre(self) -> None:
        """Refuse points that leave a hole at the centre."""
        radii = self.points[self.mask].norm(dim=-1)
        if len(radii) and radii.min() > _HOLE:
            raise ValueError(
                f"The trajectory has a hole at the centre of k-space: its nearest sample is {float(radii.min()):.3g} cycles "
                "per field of view away, so the image's contrast was not measured. Check that it is centred on zero."
            )

    def require_room(self) -> None:
        """Refuse points far past the edge of k-space, which fold back in."""
        reach = (self.points.abs() * self.mask[..., None]).amax((0, 1))
        if (2 * reach > _FARTHEST * reach.new_tensor(self.size)).any():
            raise ValueError(
                f"The trajectory reaches {float(reach.max()):.4g} cycles per field of view, far past the edge of "
                f"k-space for an image of {self.size[0]}x{self.size[1]}. Check its units and the size of the coil maps."
            )

    def doubled(self) -> Trajectory:
        """The same points, for twice the field of view."""
        return Trajectory(
            2 * self.points, self.mask, (2 * self.size[0], 2 * self.size[1])
        )

    def resolved(self) -> Trajectory:
        """The same points on the smallest grid that holds them, if that is much smaller."""
        side = 2 * math.ceil(float(self.points.norm(dim=-1).max()))
        size = tuple(side if side < 0.85 * n else n for n in self.size)
        return self if size == self.size else Trajectory(self.points, self.mask, size)

    def kernel(self, weights: Tensor) -> Tensor:
        r"""
        The real spectrum ``[2H,2W]``, zero frequency first, by which :math:`F^H \operatorname{Diag}(w) F` filters
        a zero-padded image.
        """
        spread = self.doubled().adjoint(weights + 0j)
        spectrum = torch.fft.fft2(torch.fft.ifftshift(spread, (-2, -1)))
        return spectrum.real * (2 / math.sqrt(math.prod(self.size)))

    @cached_property
    def density(self) -> Tensor:
        """``[shots,samples]``: how many samples share each one's Nyquist cell, itself included."""
        doubled = self.doubled()
        spread = doubled.adj_op(self.mask.to(self.points.dtype) + 0j)
        # A triangle in the image is a squared sinc in k-space: never negative, and zero one cell away.
        rows, columns = (
            1 - torch.arange(-n, n).abs().to(self.points) / n for n in self.size
        )
        return (4 * doubled.op(spread * (rows[:, None] * columns)).real).clamp_min(1)

    @cached_property
    def repeats(self) -> float:
        """The density of the sparsest parts, which exceeds 1 if the readout is oversampled."""
        values = self.density[self.mask]
        return float(values.kthvalue(len(values) // 10 + 1).values)

    @cached_property
    def weights(self) -> Tensor:
        """Weights that even out the density where it exceeds :attr:`repeats`. The weighted operator has a norm near 1."""
        return self.mask / self.density.clamp_min(self.repeats)

    @property
    def coverage(self) -> float:
        """The share of the Nyquist cells that are measured."""
        return float(self.weights.sum()) / math.prod(self.size)

    def coverage_within(self, radius: float) -> float:
        """That share, in a disc around the centre."""
        return float(
            (self.points.norm(dim=-1) < radius)[self.mask]
            .div(self.density[self.mask])
            .sum()
        ) / (math.pi * radius**2)

    def grid(self, samples: Tensor) -> Tensor:
        """The images of samples ``[N,...,shots,samples]``, with the density evened out and zeros where nothing was measured."""
        # A few coils at a time, for each step copies the samples.
        return torch.cat(
            [
                self.adjoint(self.weights.to(part.real) * part)
                for part in samples.split(8)
            ]
        )
