"""Lightning calls some sixty hooks a step. Leaving out the idle ones saves a tenth of a step of a millisecond."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

from lightning import Callback, LightningModule
from lightning.pytorch.profilers import PassThroughProfiler

STEP_HOOKS = ["on_train_batch_start", "on_before_zero_grad", "on_before_backward", "on_after_backward"]
STEP_HOOKS += ["on_before_optimizer_step", "on_train_batch_end"]


class NoProfiler(PassThroughProfiler):
    """Lightning's own idle profiler builds a generator around each hook."""

    def profile(self, action_name: str) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()


def skip_idle_hooks(callbacks: Iterable[Callback], model: LightningModule) -> None:
    """Lightning passes over a hook that is not callable."""
    for owner in (*callbacks, model):
        base = LightningModule if owner is model else Callback
        for hook in STEP_HOOKS:
            if getattr(type(owner), hook) is getattr(base, hook):
                setattr(owner, hook, None)
