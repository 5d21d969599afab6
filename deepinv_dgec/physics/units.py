"""The units in which solvers work, so that the data's own do not matter."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from deepinv_dgec.tensors import per_image, to_channels, to_complex


@dataclass(frozen=True)
class Units:
    """Converts the user's real ``[B,C,H,W]`` images to a solver's complex ``[B,S,H,W]``, which peak near one."""

    #: ``[B]``: one unit of the solver's images, in the user's units. It has the solver's precision.
    scale: Tensor
    #: Whether the user's images have no imaginary part.
    real: bool = False

    def from_user(self, x: Tensor) -> Tensor:
        """Convert an image of the user's."""
        return self.from_channels(x.to(self.scale.device) / per_image(self.scale))

    def to_user(self, x: Tensor) -> Tensor:
        """Invert :meth:`from_user`."""
        return self.to_channels(x) * per_image(self.scale)

    def from_channels(self, x: Tensor) -> Tensor:
        """Convert the layout, and keep the units."""
        return (x if self.real else to_complex(x)).to(self.scale.dtype.to_complex())

    def to_channels(self, x: Tensor) -> Tensor:
        """Invert :meth:`from_channels`."""
        return x.real if self.real else to_channels(x)
