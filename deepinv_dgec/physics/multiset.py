"""Multi-coil MRI with several sets of coil maps."""

from __future__ import annotations

from typing import Any

import torch
from deepinv.physics import LinearPhysics
from deepinv.utils import MRIMixin
from torch import Tensor

from deepinv_dgec.tensors import fft2c, ifft2c, to_channels, to_complex


class MultiSetMRI(LinearPhysics):
    r"""
    Multi-coil MRI whose image has :math:`S` components, each with its own coil maps.

    .. math:: y_n = M F \sum_{s=1}^S \operatorname{Diag}(m_{s,n}) x_s

    Where the field of view wraps, two points of the body share a pixel, and one set of maps cannot describe
    both :footcite:p:`uecker2014espirit`. Images are ``[B,2S,H,W]``, the real and imaginary part of each set in
    turn. Measurements are ``[B,2,N,H,W]``, as for :class:`deepinv.physics.MultiCoilMRI`.

    |sep|

    :Examples:

    >>> import torch
    >>> from deepinv_dgec.physics import MultiSetMRI
    >>> maps = torch.randn(1, 2, 4, 8, 8, dtype=torch.complex64)
    >>> MultiSetMRI(torch.ones(8, 8), maps)(torch.randn(1, 4, 8, 8)).shape
    torch.Size([1, 2, 4, 8, 8])

    :param torch.Tensor mask: sampling mask, ``[H,W]``, ``[B,1,H,W]`` or ``[B,2,H,W]``.
    :param torch.Tensor coil_maps: complex maps, ``[B,S,N,H,W]``. The batch axis may have length one.
    :param kwargs: passed to :class:`deepinv.physics.LinearPhysics`, for example ``noise_model``.
    """

    mask: Tensor
    coil_maps: Tensor

    def __init__(self, mask: Tensor, coil_maps: Tensor, **kwargs: Any) -> None:
        if coil_maps.ndim != 5 or not coil_maps.is_complex():
            raise ValueError(
                f"coil_maps must be complex [B,S,N,H,W], got {coil_maps.dtype} {list(coil_maps.shape)}."
            )
        if mask.shape[-2:] != coil_maps.shape[-2:]:
            raise ValueError(
                f"The mask is {list(mask.shape[-2:])}, but the coil maps are {list(coil_maps.shape[-2:])}."
            )
        device = kwargs.pop("device", coil_maps.device)
        super().__init__(**kwargs)
        self.img_size = (2 * coil_maps.shape[1], *coil_maps.shape[-2:])
        self.register_buffer("mask", MRIMixin.check_mask(mask.to(torch.float32)))
        self.register_buffer("coil_maps", coil_maps)
        self.to(device)

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        """Measure ``x``. A ``mask`` or ``coil_maps`` argument replaces the stored one."""
        self.update_parameters(**kwargs)
        coils = (self.coil_maps * to_complex(x)[:, :, None]).sum(1, keepdim=True)
        return self.mask[:, :, None] * to_channels(fft2c(coils))

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        """Apply the adjoint of :meth:`A`."""
        self.update_parameters(**kwargs)
        coils = ifft2c(to_complex(self.mask[:, :, None] * y))
        return to_channels((self.coil_maps.conj() * coils).sum(2))

    def noise(self, x: Tensor, **kwargs: Any) -> Tensor:
        """Add noise to the sampled points."""
        return self.mask[:, :, None] * self.noise_model(x, **kwargs)

    def update_parameters(self, mask: Tensor | None = None, **kwargs: Any) -> None:
        """Replace ``mask`` or ``coil_maps``."""
        mask = None if mask is None else MRIMixin.check_mask(mask)
        super().update_parameters(mask=mask, **kwargs)
