"""A job that SLURM requeues continues its own run, and no other."""

import os
import subprocess
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from lightning import Trainer
from lightning.pytorch.plugins.environments import SLURMEnvironment

from streamkit.private import cluster_of
from streamkit.signals import on_signal
from streamkit.storage.archives import is_whole
from streamkit.storage.cache import digest

MARK_FILE = "slurm_job"


def job_mark(config: str, fingerprint: Callable[[], str]) -> str:
    """The same for each attempt at one fit of one job. Outside SLURM it is empty."""
    job = os.environ.get("SLURM_JOB_ID")
    return f"{job} {digest([os.environ.get('SLURM_CLUSTER_NAME'), config, fingerprint()])}" if job else ""


def checkpoint_before_requeue(root: Path, mark: str) -> Path | None:
    if not mark or os.environ.get("SLURM_RESTART_COUNT", "0") == "0":
        return None
    own = (file.with_name("last.ckpt") for file in root.glob(f"*/{MARK_FILE}") if file.read_text() == mark)
    newest_first = sorted(filter(Path.exists, own), key=os.path.getmtime, reverse=True)
    return next(filter(is_whole, newest_first), None)


def requeueing(trainer: Trainer) -> AbstractContextManager[object]:
    """In place of Lightning's answer to SLURM's warning, which saves half a step where all runs look."""
    cluster = cluster_of(trainer)
    if not (isinstance(cluster, SLURMEnvironment) and cluster.auto_requeue and cluster.requeue_signal):
        return nullcontext()
    return on_signal(cluster.requeue_signal, _requeue if trainer.is_global_zero else lambda: None)


def _requeue() -> None:
    array, task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    try:
        subprocess.call(["scontrol", "requeue", f"{array}_{task}" if array else os.environ.get("SLURM_JOB_ID", "")])
    except OSError as error:
        warnings.warn(f"The job was not requeued, and trains on: {error}", stacklevel=1)
