"""Under SLURM, as its variables and a stand-in for `scontrol` make it."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from lightning import Callback

import tcmbn_lightning


class TimeLimit(Callback):
    """In a job's first attempt, SLURM warns it, and ends it once it has asked to be requeued."""

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 12 and "SLURM_RESTART_COUNT" not in os.environ:
            signal.raise_signal(signal.SIGUSR1)
            signal.raise_signal(signal.SIGTERM)


@pytest.fixture
def job(monkeypatch):
    for name, value in {"NTASKS": 1, "JOB_ID": 41, "JOB_NAME": "fit", "PROCID": 0, "LOCALID": 0, "NODEID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    for name in ("MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.setenv(name, "127.0.0.1" if "ADDR" in name else "1")
    Path("scontrol").write_text('#!/bin/sh\necho "$@" > asked\n')
    Path("scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")


@pytest.mark.slow
def test_another_runs_checkpoint_in_the_root_is_never_loaded(fit, table, request):
    expected, in_python = fit().scores, tcmbn_lightning.fit(table, max_epochs=1, verbose=False).scores
    shutil.copy(fit("--seed_everything=1", epochs=1).folder / "last.ckpt", "runs/hpc_ckpt_1.ckpt")
    request.getfixturevalue("job")
    assert fit().scores == expected
    assert tcmbn_lightning.fit(table, max_epochs=1, verbose=False).scores == in_python


@pytest.mark.usefixtures("job")
def test_a_requeued_job_continues_its_own_run_and_no_other(fit, monkeypatch):
    limited = f"--trainer.callbacks+={__name__}.TimeLimit"
    with pytest.raises(SystemExit, match="143"):
        fit(limited, epochs=4)
    assert (Path("asked").read_text(), list(Path().rglob("hpc*"))) == ("requeue 41\n", [])
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    continued, other_settings = fit(limited, epochs=4), fit(limited, epochs=3)
    os.truncate(continued.folder / "last.ckpt", 999)
    assert fit(limited, epochs=4).metrics["fit/epochs_run"] == 2
    monkeypatch.setenv("SLURM_JOB_ID", "42")
    other_job = fit(limited, epochs=4)
    assert [run.metrics["fit/epochs_run"] for run in (continued, other_settings, other_job)] == [2, 3, 4]
    assert continued.scores == other_job.scores
