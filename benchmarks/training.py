"""Measure training, and the weights that it gives: ``python -m benchmarks.training --help``.

``--data`` is a folder with ``kspace``, ``series`` and ``images/train``.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import typer
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks import problems
from deepinv_dgec import DGEC, CorrCorr, reconstruct
from deepinv_dgec.scan import undersample
from deepinv_dgec.tensors import fft2c
from deepinv_dgec.training import train

app = typer.Typer(add_completion=False)

#: The series of the body, and the frame of each that is scored.
SERIES = {
    "multiecho_liver_1ch": 5,
    "cine_aorta_flow_1ch": 5,
    "ir_kidney": 9,
    "multiecho_abdomen_philips_4ch": 0,
    "megre_kidney_siemens": 3,
}
#: Fine-tuning validates on the first, never sees the second, and trains on the others.
VALIDATED, SCORED = (
    "ir_kidney",
    ("multiecho_abdomen_philips_4ch", "megre_kidney_siemens"),
)


def _series(data: Path, name: str) -> Tensor:
    """K-space ``[frames,coils,H,W]``, with the readout down the rows."""
    stored = np.load(data / "series" / f"{name}.npz")
    if "kspace" not in stored:
        return fft2c(torch.from_numpy(stored["frames"]))[:, None]
    kspace = torch.from_numpy(stored["kspace"])
    return kspace.mT.contiguous() if "philips" in name else kspace


def _scores(data: Path, names: list[str], weights: str) -> Iterator[tuple[str, float]]:
    """The mean PSNR over three masks, as for the real scans of the main benchmarks."""
    model = DGEC(CorrCorr(pretrained=weights))
    for name in names:
        with TemporaryDirectory() as folder:
            if name in SERIES:
                full = _series(data, name)[SERIES[name]]
            else:
                full = problems.load_scan(data / "kspace" / f"{name}.npz")
            np.savez(Path(folder, "scan.npz"), kspace=full.numpy())
            psnrs = [
                problem.score(
                    reconstruct(problem.kspace, model=model, refill=True).image
                )["psnr"]
                for problem in problems.real(Path(folder))
            ]
        yield name, float(np.mean(psnrs))


@app.command()
def people(data: Path = typer.Option(), weights: str = "default") -> None:  # noqa: B008
    """Score weights on the scans of people that no setting was chosen on."""
    scans = (path.stem for path in problems.npz_files(data / "kspace"))
    names = [n for n in scans if n not in problems.TUNING_SCANS and "phantom" not in n]
    scores = dict(_scores(data, [*names, *list(SERIES)[1:]], weights))
    for name, psnr in (*scores.items(), ("all", np.mean(list(scores.values())))):
        print(f"{name:32} {psnr:.2f} dB")


@app.command()
def tuning(
    output: Path,
    data: Path = typer.Option(),  # noqa: B008
    steps: int = 1000,
    acceleration: float = 1,
    learning_rate: float | None = None,
) -> None:
    """Fine-tune on raw scans of the body, whole or undersampled, and score two other scans."""
    start = time.process_time()
    with TemporaryDirectory() as folder:
        for name in set(SERIES) - set(SCORED):
            frames = list(_series(data, name))
            if acceleration > 1:
                frames = [
                    undersample(k, acceleration, seed=i) for i, k in enumerate(frames)
                ]
            np.save(Path(folder, f"{name}.npy"), torch.stack(frames).numpy())
        train(
            folder,
            output,
            init="default",
            steps=steps,
            learning_rate=learning_rate,
            hold_out=[f"{VALIDATED}*"],
            axes="scxy",
            domain="kspace",
        )
    print(f"{(time.process_time() - start) / 60:.1f} CPU minutes")
    before, after = (
        dict(_scores(data, list(SCORED), w)) for w in ("default", str(output))
    )
    for name in SCORED:
        print(f"{name:32} {before[name]:.2f} dB, {after[name] - before[name]:+.2f} dB")


@app.command()
def speed(data: Path = typer.Option(), batch_size: int = 16) -> None:  # noqa: B008
    """Patches per CPU second over 100 steps of fine-tuning, with their simulated scans."""
    times: list[float] = []

    def note(optimiser: torch.optim.Optimizer, *_: object) -> None:
        if isinstance(optimiser, torch.optim.AdamW):
            times.append(time.process_time())

    with TemporaryDirectory() as folder, register_optimizer_step_post_hook(note):
        output = Path(folder, "weights.safetensors")
        train(
            data / "images" / "train",
            output,
            init="default",
            steps=100,
            batch_size=batch_size,
        )
    print(
        f"{batch_size * (len(times) - 1) / (times[-1] - times[0]):.1f} patches per second"
    )


if __name__ == "__main__":
    app()
