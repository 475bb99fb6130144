"""Each private name that the project uses is still its library's, and does what it did."""

import importlib.util
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.trainer.states import TrainerFn

from streamkit import private
from tests.helpers import quiet_trainer


def test_lightning_picks_up_a_stray_checkpoint_under_slurm_unless_told_not_to(monkeypatch):
    Path("hpc_ckpt_1.ckpt").touch()
    monkeypatch.setenv("SLURM_NTASKS", "1")
    trainer, found = quiet_trainer(), []
    for _ in range(2):
        found.append(trainer._checkpoint_connector._parse_ckpt_path(TrainerFn.FITTING, None, True, True))
        private.load_given_checkpoints_only(trainer)
    assert (Path(found[0]).name, found[1]) == ("hpc_ckpt_1.ckpt", None)


def test_sigterm_goes_to_the_launcher_in_place_of_lightnings_own_answer():
    trainer, killed = quiet_trainer(), []
    trainer.strategy._launcher = SimpleNamespace(kill=killed.append)
    private.pass_sigterm_on(trainer)
    trainer._signal_connector.register_signal_handlers()
    signal.raise_signal(signal.SIGTERM)
    trainer._signal_connector.teardown()
    assert (killed, trainer.received_sigterm) == ([signal.SIGTERM], False)


def test_the_cluster_and_the_way_that_processes_start_are_found():
    assert private.cluster_of(quiet_trainer(plugins=[cluster := LightningEnvironment()])) is cluster
    strategies = (quiet_trainer(strategy=name).strategy for name in ("ddp", "ddp_spawn"))
    assert list(map(private.starts_by_command, strategies)) == [True, False]


@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook", "full_backward_hook"])
def test_a_hook_is_seen_while_it_is_there(kind):
    layer = torch.nn.Linear(1, 1)
    with getattr(layer, f"register_{kind}")(print):
        assert private.is_hooked(layer)
    assert not private.is_hooked(layer)


def test_the_late_import_exists():
    assert importlib.util.find_spec(private.LATE_IMPORT)
