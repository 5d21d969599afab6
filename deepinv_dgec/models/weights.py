"""Weight files: safetensors that record their architecture and format version."""

from __future__ import annotations

import json
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import nn

from deepinv_dgec.models.dncnn import DnCNN
from deepinv_dgec.models.subband_unet import SubbandUNet

FORMAT_VERSION = 1
#: The denoisers in this package.
PACKAGED: dict[str | Path, Path] = {
    name: Path(__file__).with_name(f"{name}.safetensors")
    for name in ("default", "large")
}
ARCHITECTURES: dict[str, type[nn.Module]] = {"SubbandUNet": SubbandUNet, "DnCNN": DnCNN}
_KEY = "deepinv_dgec"


def save_weights(backbone: nn.Module, path: str | Path) -> None:
    """
    Write a backbone to a file that ``CorrCorr(pretrained=path)`` reads.

    :param torch.nn.Module backbone: one of this package's networks, or your own.
    :param str, pathlib.Path path: the file to write.
    """
    header = {
        "format": FORMAT_VERSION,
        "architecture": type(backbone).__name__,
        "config": backbone.config if type(backbone) in ARCHITECTURES.values() else None,
    }
    tensors = {k: v.cpu().contiguous() for k, v in backbone.state_dict().items()}
    save_file(tensors, path, metadata={_KEY: json.dumps(header)})


def load_weights(path: str | Path, backbone: nn.Module | None = None) -> nn.Module:
    """
    Read a file of :func:`save_weights`. No code from the file is run.

    :param str, pathlib.Path path: the file to read.
    :param torch.nn.Module backbone: the network to fill. By default it is built from the file's description.
    """
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            # Copied, or they would stay mapped to the file, and change or crash along with it.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise ValueError(
            f"{path} is not a weight file of `dgec train` or save_weights(): {error}"
        ) from error
    if header["format"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {header['format']}, newer than {FORMAT_VERSION}. Upgrade deepinv-dgec."
        )
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError(f"{path} holds NaN or infinite weights.")
    build = backbone is None
    if backbone is None:
        if header["config"] is None or header["architecture"] not in ARCHITECTURES:
            raise ValueError(
                f"{path} holds a {header['architecture']}. Build that network and pass it as backbone."
            )
        # On the meta device a description takes no memory and no random numbers.
        with torch.device("meta"):
            backbone = ARCHITECTURES[header["architecture"]](**header["config"])
    try:
        backbone.load_state_dict(tensors, assign=build)
    except RuntimeError as error:
        raise ValueError(
            f"{path} does not fit a {type(backbone).__name__}: {error}"
        ) from error
    if build:
        backbone.to(torch.float32, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return backbone
