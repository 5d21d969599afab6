"""Monte-Carlo estimates of a Jacobian's diagonal, with one probe for all subbands."""

from __future__ import annotations

import torch
from torch import Tensor

from deepinv_dgec.optim.gec import Partition
from deepinv_dgec.tensors import power


def random_phases(
    like: Tensor, generator: torch.Generator, real: bool = False
) -> Tensor:
    """
    Draw a probe of unit modulus, which has the least variance of all probes.

    :param torch.Tensor like: a batch of coefficients. Its images share the probe, so that none depends on its
        place in the batch.
    :param bool real: draw signs.
    """
    turns = torch.rand(like.shape[1:], generator=generator, device=like.device)
    if real:
        turns = turns.round() / 2
    angles = 2 * torch.pi * turns
    return torch.complex(angles.cos(), angles.sin()).expand_as(like)


def divergence(probe: Tensor, response: Tensor, partition: Partition) -> Tensor:
    r"""Return :math:`\operatorname{Re}\langle q_b, (Jq)_b \rangle / \|q_b\|^2` for each subband :math:`b`."""
    overlap = partition.subband_mean((probe.conj() * response).real)
    return overlap / partition.subband_mean(power(probe)).clamp_min(1e-30)
