"""Working through the files of a folder."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from deepinv_dgec.cli import shards
from deepinv_dgec.cli.jobs import Job
from deepinv_dgec.cli.messages import complain, say
from deepinv_dgec.cli.record import Record
from deepinv_dgec.cli.worker import Worker
from deepinv_dgec.io.folders import Listing


def run_folder(
    jobs: list[Job], listing: Listing, worker: Worker, output: Path, settings: str
) -> int:
    r"""
    Do this process's share of the unfinished jobs, and return how many failed in all processes.

    :param pathlib.Path output: the folder that keeps the record.
    :param str settings: the fingerprint of the options and the weights.
    """
    done = finished = failed = 0
    for job in tqdm(shards.join(jobs), unit="file", leave=False, disable=None):
        try:
            record = Record.for_input(output, job.source, settings)
            recorded = replace(worker.count(job), record=record)
            if not job.overwrite and all(map(record.is_current, recorded.files)):
                finished += 1
                continue
            recorded.protect()
            worker.run(recorded)
            done += 1
        except Exception as error:
            complain(error, job.source)
            failed += 1
    done, finished, failed = shards.leave(done, finished, failed)
    if shards.is_first():
        for remark in listing.remarks():
            say(remark)
        say(f"{done} reconstructed, {finished} finished already, {failed} failed")
    return failed
