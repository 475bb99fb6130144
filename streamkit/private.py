"""Every use of a private name of Lightning's or torch's. `tests/streamkit/test_private.py` holds each to its library.

None is here for speed. It imports neither library, so that code without Lightning can use it too.
"""

from typing import Any

# torch imports this, which takes seconds, on making the first optimizer.
LATE_IMPORT = "torch._dynamo"


def load_given_checkpoints_only(trainer: Any) -> None:
    """Under SLURM, Lightning would load any hpc_ckpt_N.ckpt in the root folder, whichever run left it there."""
    usual = type(trainer._checkpoint_connector)
    trainer._checkpoint_connector = type(usual.__name__, (usual,), {"_hpc_resume_path": None})(trainer)


def pass_sigterm_on(trainer: Any) -> None:
    """Lightning would start a broadcast in the middle of whatever the processes are doing, which can hang them."""

    def pass_on(number: int, _: Any) -> None:
        if launcher := trainer.strategy.launcher:
            launcher.kill(number)

    trainer._signal_connector._sigterm_notifier_fn = pass_on


def cluster_of(trainer: Any) -> Any:
    """Only a strategy for several processes shows it."""
    return trainer._accelerator_connector.cluster_environment


def starts_by_command(ddp: Any) -> bool:
    """Whether the other processes run the command again, and are not spawned or forked."""
    return ddp._start_method == "popen"


def is_hooked(module: Any) -> bool:
    hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
    return bool(hooks) or "forward" in vars(module)


def average_of(weight_averaging: Any) -> Any:
    """Its `AveragedModel`."""
    return weight_averaging._average_model
