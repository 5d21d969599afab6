"""What a scan cannot see of an image like the one that it shows."""

from __future__ import annotations

import torch
from torch import Tensor

from deepinv_dgec.optim.cg import conjugate_gradient
from deepinv_dgec.physics.problem import Problem
from deepinv_dgec.tensors import box_mean, power, random_phases

#: Few steps suffice: what they leave unsolved, D-GEC's own solver also finds hard.
CG_STEPS = 12
RIDGE = 1e-3


def unseen_texture(problem: Problem, x: Tensor, phase: Tensor) -> Tensor:
    r"""
    Scan a random texture without noise, recover it linearly, and return the part that is lost.

    The texture is :math:`G u`, for white :math:`u`. The diagonal :math:`G` makes it strong where ``x`` has detail,
    and as nearly real, relative to ``phase``, as that detail is. Both help a reconstruction: a small object
    aliases less, and each sample of a real one also gives its mirror image. With :math:`H = G^\top A^H A G`, the
    lost part is :math:`G (u - (H + \lambda I)^{-1} H u)`.

    :param deepinv_dgec.physics.Problem problem: the measurements.
    :param torch.Tensor x: the reconstruction, complex ``[B,S,H,W]``.
    :param torch.Tensor phase: its smooth phase, of unit modulus.
    :return: ``[B,S,H,W]``, for a texture of unit mean power.
    """
    detail = (x - box_mean(x, 3)) * phase.conj()
    along, across = (box_mean(part.square(), 9) for part in (detail.real, detail.imag))
    # The weak components of a series hide little of the strong ones.
    axes = (-2, -1) if problem.basis is None else (-3, -2, -1)
    unit = along.mean(axes, keepdim=True) + 1e-30
    # The texture is more even than the detail. In full contrast, quiet regions would not converge.
    real = ((along + across) / unit + 1e-3) ** 0.25
    real = real * real.square().mean(axes, keepdim=True).rsqrt()
    imag = real * ((across / unit + 1e-3) / (along / unit + 1e-3)).clamp(max=1).sqrt()
    gains = torch.stack([real, imag], -1)

    def scale(u: Tensor) -> Tensor:
        return torch.view_as_complex(torch.view_as_real(u) * gains)

    def texture(u: Tensor) -> Tensor:
        return problem.subbands.project(phase * scale(u))

    def normal(u: Tensor) -> Tensor:
        return scale(phase.conj() * problem.equations.normal(texture(u)))

    u = random_phases(real, torch.Generator(x.device).manual_seed(0))
    found = conjugate_gradient(
        lambda v: normal(v).add_(v, alpha=RIDGE),
        normal(u),
        torch.zeros_like(x),
        torch.clone,
        CG_STEPS,
    )
    energy = power(texture(u)).mean((-2, -1), keepdim=True)
    return texture(u - found) * (energy + 1e-30).rsqrt()
