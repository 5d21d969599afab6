"""The speed of training, and what weights gain on real scans of people.

``--data`` holds the folders ``kspace``, ``series`` and ``images/train``.
"""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks import problems
from deepinv_dgec import DGEC, CorrCorr, reconstruct
from deepinv_dgec.comparison.problem import Problem
from deepinv_dgec.comparison.table import Row, lead
from deepinv_dgec.io import open_scan
from deepinv_dgec.scan import undersample
from deepinv_dgec.tensors import fft2c
from deepinv_dgec.training import train
from deepinv_dgec.training.loop import optimise
from deepinv_dgec.training.optimiser import Optimiser
from deepinv_dgec.training.raw import measured_frames
from deepinv_dgec.training.splitting import SplittingTask

#: The series of the body that no setting was chosen on, and the frame of each that is scored.
FRAMES = {
    "cine_aorta_flow_1ch": 5,
    "ir_kidney": 9,
    "multiecho_abdomen_philips_4ch": 0,
    "megre_kidney_siemens": 3,
}
#: What fine-tuning trains on, validates on, and never sees.
TRAINED = "multiecho_liver_1ch", "cine_aorta_flow_1ch", "ir_kidney"
VALIDATED, SCORED = "megre_kidney_siemens", "multiecho_abdomen_philips_4ch"
#: The steps and the learning rate of adapting to one scan.
ADAPTATION = 15, 3e-4


def _series(data: Path, name: str) -> Tensor:
    """K-space ``[frames,coils,H,W]``, with the readout down the rows."""
    stored = np.load(data / "series" / f"{name}.npz")
    if "kspace" not in stored:
        return fft2c(torch.from_numpy(stored["frames"]))[:, None]
    kspace = torch.from_numpy(stored["kspace"])
    return kspace.mT.contiguous() if "philips" in name else kspace


def _held_out(data: Path) -> list[str]:
    names = (path.stem for path in problems.npz_files(data / "kspace"))
    people = [n for n in names if n not in problems.TUNING_SCANS and "phantom" not in n]
    return [*people, *FRAMES]


def _problems(data: Path, name: str) -> Iterator[Problem]:
    if name in FRAMES:
        return problems.masked(name, _series(data, name)[FRAMES[name]])
    return problems.masked(name, problems.load_scan(data / "kspace" / f"{name}.npz"))


def _image(problem: Problem, denoiser: CorrCorr) -> Tensor:
    return reconstruct(problem.kspace, model=DGEC(denoiser), refill=True).image


def _psnr(problem: Problem, denoiser: CorrCorr) -> float:
    return problem.score(_image(problem, denoiser))["psnr"]


def people(args: Namespace) -> list[Row]:
    """The mean PSNR over three masks of each held-out scan of a person."""
    denoiser = CorrCorr(pretrained=args.weights)
    psnrs = {
        name: fmean(_psnr(p, denoiser) for p in _problems(args.data, name))
        for name in _held_out(args.data)
    }
    psnrs["all"] = fmean(psnrs.values())
    return [{"scan": name, "PSNR": f"{psnr:.2f}"} for name, psnr in psnrs.items()]


def fine_tuning(args: Namespace) -> list[Row]:
    """What fine-tuning on raw scans of the body, whole or undersampled, gains on another scan and on the validation scan."""
    with TemporaryDirectory() as folder:
        for name in (*TRAINED, VALIDATED):
            frames = list(_series(args.data, name))
            if args.undersample:
                frames = [
                    undersample(k, args.undersample, seed=i)
                    for i, k in enumerate(frames)
                ]
            np.save(Path(folder, f"{name}.npy"), torch.stack(frames).numpy())
        start, output = time.process_time(), Path(folder, "tuned.safetensors")
        train(
            folder,
            output,
            init=args.weights,
            steps=args.tuning_steps,
            hold_out=[f"{VALIDATED}*"],
            axes="scxy",
            domain="kspace",
        )
        minutes = (time.process_time() - start) / 60
        before, after = (CorrCorr(pretrained=w) for w in (args.weights, output))
    return [
        {
            "scan": name,
            "dB gained": lead(
                [_psnr(p, after) - _psnr(p, before) for p in _problems(args.data, name)]
            ),
            "CPU minutes": f"{minutes:.1f}",
        }
        for name in (SCORED, VALIDATED)
    ]


def _adapted(kspace: Tensor, weights: str) -> CorrCorr:
    """The denoiser after a few steps on held-out samples of one scan."""
    with TemporaryDirectory() as folder:
        np.save(path := Path(folder, "scan.npy"), kspace.numpy())
        with open_scan(path, axes="cxy", domain="kspace") as scan:
            [frame] = measured_frames(scan, 0)
    stream = SimpleNamespace(draw=lambda _: frame)
    task = SplittingTask(stream, stream, torch.device("cpu"))  # type: ignore[arg-type]
    steps, rate = ADAPTATION
    optimiser = Optimiser(CorrCorr(pretrained=weights).backbone, rate)
    return CorrCorr(optimise(task, optimiser, steps).network)


def adaptation(args: Namespace) -> list[Row]:
    """The dB that each held-out scan with a line mask gains from training on its own samples."""
    rows, denoiser = [], CorrCorr(pretrained=args.weights)
    for name in _held_out(args.data):
        [problem] = (p for p in _problems(args.data, name) if "lines" in p.sampling)
        start = time.process_time()
        plain = _image(problem, denoiser)
        middle = time.process_time()
        adapted = _image(problem, _adapted(problem.kspace, args.weights))
        seconds = f"{middle - start:.1f}, {time.process_time() - middle:.1f}"
        before, after, mean = (
            problem.score(x)["psnr"] for x in (plain, adapted, (plain + adapted) / 2)
        )
        rows.append(
            {
                "scan": name,
                "adapted": f"{after - before:+.2f}",
                "mean of both images": f"{mean - before:+.2f}",
                "CPU seconds: plain, adapted": seconds,
            }
        )
    return rows


def training_speed(args: Namespace) -> str:
    """Patches per CPU second while fine-tuning on images, with the simulation of their scans."""
    times: list[float] = []

    def note(optimiser: torch.optim.Optimizer, *_: object) -> None:
        if isinstance(optimiser, torch.optim.AdamW):
            times.append(time.process_time())

    with TemporaryDirectory() as folder, register_optimizer_step_post_hook(note):
        train(
            args.data / "images" / "train",
            Path(folder, "weights.safetensors"),
            init=args.weights,
            steps=60,
            batch_size=16,
        )
    return f"{16 * (len(times) - 1) / (times[-1] - times[0]):.1f} patches per second"
