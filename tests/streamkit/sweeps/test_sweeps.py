"""Sweeps, with W&B's own client offline and without it, and the processes that run them."""

import json
import os
import signal
from pathlib import Path

import pandas as pd
import pytest
import yaml
from lightning import Callback

from streamkit.configs import shipped_configs
from streamkit.errors import UserError
from streamkit.sweeps import jobs
from streamkit.sweeps.jobs import Jobs
from streamkit.sweeps.sweep_file import SweepFile
from tests.helpers import small_table
from tests.sftl_lightning.helpers import waves

SWEEP = shipped_configs()["sweeps/lambda_components"]


class Killed(Callback):
    def on_train_start(self, *_):
        os.kill(os.getpid(), signal.SIGKILL)


def sweep_with(**changes):
    (path := Path("sweep.yaml")).write_text(yaml.safe_dump(yaml.safe_load(SWEEP.read_text()) | changes))
    return path


@pytest.mark.slow
def test_the_shipped_sweep_is_ranked_by_validation_and_leaves_wandb_off(lightning, table):
    done = lightning("sweep", "--config", SWEEP, "--count=3", "--data.path", table, "--trainer.max_epochs=1")
    ranking = pd.read_csv(done.folder / "ranking.csv")
    scores = [json.loads(Path(run, "metrics.json").read_text())["val/auc"] for run in ranking.run]
    assert ranking["val/auc"].tolist() == scores == sorted(set(scores), reverse=True)
    assert sorted(ranking["model.components"]) == [8, 16, 32]
    assert lightning("fit", "--config", done.folder / "best.yaml").metrics["val/auc"] == scores[0]
    assert ((done.folder / "sweep.png").exists(), list(Path().rglob("wandb"))) == (True, [])


@pytest.mark.slow
def test_a_fit_is_reused_only_while_its_config_and_data_stand_and_failures_stay_apart(table):
    Path("mine.yaml").write_text("model: {init_args: {components: 2}}")
    fit = ["--config=tcmbn_defi", "--config=mine.yaml", f"--data.path={table}", "--trainer.max_epochs=1"]
    fits = {
        "killed": [*fit, f"--trainer.callbacks+={__name__}.Killed"],
        "wrong": [*fit, "--model.heads=0"],
        "good": fit,
    }
    first = Jobs(Path("out"), 2).run(fits)
    assert ("process was ended" in first["killed"].error, "at least 1" in first["wrong"].error) == (True, True)

    def again():
        return Jobs(Path("out")).run({"good": fit})["good"]

    assert (first["good"].reused, again().reused, again().metrics) == (False, True, first["good"].metrics)
    small_table(seed=1).to_csv(table)
    assert not again().reused
    Path("mine.yaml").write_text("model: {init_args: {components: 3}}")
    assert not again().reused


@pytest.mark.slow
def test_a_setting_without_effect_is_named_and_wins_nothing(lightning):
    small_table().drop(columns="group").to_csv("plain.csv")
    parameters = {"model.knowledge_weight": {"values": [0, 0.1]}, "data.cache": {"values": [True, False]}}
    done = lightning(
        "sweep", "--config", sweep_with(parameters=parameters), "--data.path=plain.csv", "--trainer.max_epochs=1"
    )
    for said in (
        "model.knowledge_weight has no effect here: the data has no group",
        "data.cache has no effect here: fits that differ only in it",
        "No one fit is best, as 4 tie",
    ):
        assert said in done.out


@pytest.mark.slow
def test_a_sweep_ends_at_its_target_keeps_finished_fits_and_names_what_it_ignores(lightning, table):
    def sweep(*options, **metric):
        parameters = {"model.components": {"values": [2, 3], "q": 1}}
        file = sweep_with(metric={"name": "val/nll", **metric}, early_terminate={}, parameters=parameters)
        done = lightning(
            "sweep", "--config", file, "--processes=1", "--data.path", table, "--trainer.max_epochs=1", *options
        )
        return len(pd.read_csv(done.folder / "ranking.csv")), done.out

    fits, said = sweep("--output=out", target="1e2")
    assert (fits, "reached its target" in said) == (1, True)
    assert all(f"`{key}` is not supported" in said for key in ("early_terminate", "model.components.q"))
    assert [sweep("--output=out", **metric)[0] for metric in ({}, {"target": 100})] == [2, 2]


def test_the_command_and_the_cap_are_read_as_by_wandb(monkeypatch):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command

    monkeypatch.setenv("SHOP", "north")
    command = ["fit", "--data.path=${envvar:SHOP}/${envvar:SHOP}.csv", "${args}", "--b=1"]
    plan = SweepFile.read(sweep_with(command=command, run_cap=3))
    assert plan.arguments({"a": 2, "b": 3}, []) == [create_sweep_command(command)[1], "--b=1", "--a=2"]
    assert [len(plan.trials(count, 0)) for count in (None, 2, 9)] == [3, 2, 3]


@pytest.mark.slow
def test_fits_run_where_processes_cannot_fork_and_on_the_cpu_beside_gpus(monkeypatch):
    monkeypatch.setattr(jobs, "get_all_start_methods", lambda: ["spawn"])
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    waves(times=9).to_csv("waves.csv")
    fit = ["--config=tensor", "--data.path=waves.csv", "--data.modes=[site, sensor]"]
    outcome = Jobs(Path("out")).run({"tensor": fit})["tensor"]
    assert (outcome.error, outcome.metrics["data/entries"]) == ("", 54)
    assert yaml.safe_load((outcome.run / "config.yaml").read_text())["trainer"]["devices"] == 1


def test_fits_on_gpus_share_out_the_visible_ones(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("lightning.pytorch.accelerators.cuda.num_cuda_devices", lambda: 2)
    monkeypatch.setattr("lightning.fabric.accelerators.cuda.num_cuda_devices", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    found = [jobs._gpus_for(["--config=tcmbn_defi", *more]) for more in ([], ["--trainer.accelerator=cpu"])]
    assert found == [["5", "7"], []]


def test_random_draws_keep_to_their_ranges():
    parameters = {
        "rate": {"min": "1e-4", "max": 1, "distribution": "log_uniform_values"},
        "size": {"min": 2, "max": 4},
        "share": {"min": 0, "max": 0.5},
        "fixed": {"value": None},
    }
    plan = SweepFile.read(sweep_with(method="random", parameters=parameters))
    trials = pd.DataFrame(plan.trials(1000, seed=0))
    assert (set(trials["size"]), set(trials.fixed), plan.trials(5, 1) == plan.trials(5, 1)) == ({2, 3, 4}, {None}, True)
    assert (trials.rate.median(), trials.share.mean()) == pytest.approx((0.01, 0.25), rel=0.3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"metric": {"name": "test/auc"}}, "a validation score"),
        ({"parameters": {"model.dropout": {"min": 0.0, "max": 0.5}}}, "model.dropout must be a list of values"),
        ({"parameters": {"model.dropout": [0, 0.5]}}, "model.dropout must be"),
        ({"parameters": {"model.width": {"min": 1, "max": 10**9}}}, "over 10,000 fits"),
        ({"command": ["fit", "${args}", "${args_json}"]}, "args_json} is not supported"),
        ({"command": ["fit", "${args}", "--data.path=${envvar:NOT_THERE}"]}, "NOT_THERE is not set"),
        ({"command": None}, "is not a sweep"),
    ],
)
def test_a_fault_in_the_file_is_named(changes, message):
    with pytest.raises(UserError, match=message):
        SweepFile.read(sweep_with(**changes)).trials(None, 0)


def test_the_agents_own_command_and_environment_give_a_run_without_ids(lightning, monkeypatch, tmp_path):
    import wandb
    from wandb import wandb_agent

    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    settings = {"MODE": "offline", "ERROR_REPORTING": "", "SWEEP_ID": "s", "RUN_ID": "", "SWEEP_PARAM_PATH": ""}
    for name, value in settings.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    sweep, started = yaml.safe_load(SWEEP.read_text()), []
    monkeypatch.setattr(wandb_agent, "AgentProcess", lambda **process: started.append(process) or Callback())
    agent = object.__new__(wandb_agent.Agent)
    vars(agent).update(_sweep_command=sweep["command"], _run_processes={})
    vars(agent).update(_in_jupyter=False, _function=None, _forward_signals=False)
    chosen = {name: {"value": choices["values"][1]} for name, choices in sweep["parameters"].items()}
    agent._command_run({"args": chosen, "run_id": "run1", "program": sweep["program"]})
    assert started[0]["command"][:3] == ["/usr/bin/env", "lightning", "fit"]

    small_table().assign(entity=lambda rows: "patient" + rows.entity.astype(str)).to_csv("events.csv")
    try:
        done = lightning(*started[0]["command"][2:], "--data.path=events.csv", "--trainer.max_epochs=2")
    finally:
        wandb.teardown()
    assert not wandb.env.error_reporting_enabled()
    assert lightning("fit", "--config", done.folder / "config.yaml", "--trainer.logger=false").scores == done.scores
    (run,) = Path("wandb").glob("offline-run-*-run1")
    sent = b"".join(file.read_bytes() for file in run.rglob("*") if file.is_file())
    assert yaml.safe_load((done.folder / "config.yaml").read_text())["model"]["init_args"]["components"] == 16
    assert all(word.encode() in sent for word in (sweep["metric"]["name"], "fit/seconds", "learning_rate"))
    assert (b"patient" in sent, len(list(run.rglob("graphs*.png")))) == (False, 1)
