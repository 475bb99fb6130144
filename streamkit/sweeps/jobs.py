"""Many fits side by side, each in a process of its own, so that one's failure leaves the others running."""

import json
import os
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from multiprocessing import active_children, get_all_start_methods, get_context
from pathlib import Path
from typing import Any

import torch
import yaml
from joblib import cpu_count

from streamkit.cli.lightning_cli import StreamCLI
from streamkit.cli.subcommands import train
from streamkit.configs import PRODUCT
from streamkit.errors import UserError, require
from streamkit.private import LATE_IMPORT
from streamkit.storage.cache import digest, program_files
from streamkit.storage.files import replacing

# A fit starts as a copy of a process that has imported these, and so does not wait for them.
PRELOADED = [__name__, *PRODUCT["preloaded"], LATE_IMPORT]
KILLED = "Its process was ended, which often means too little memory."


@dataclass
class Outcome:
    metrics: dict[str, Any] = field(default_factory=dict)
    run: Path | None = None
    error: str = ""
    reused: bool = False
    idle_settings: dict[str, str] = field(default_factory=dict)
    """The model's that change nothing on this data, and why."""


class Jobs:
    """Runs `lightning fit` command lines, and keeps their runs and logs under one folder.

    A finished fit is reused where its settings, its data and the program are all as they were.

    Args:
        processes: by default one for each GPU where the fits use one, or else for each core.
    """

    def __init__(self, folder: Path, processes: int | None = None) -> None:
        require(processes is None or processes >= 1, "--processes", processes, "at least 1")
        self._folder, self._processes = folder.absolute(), processes
        self._context: Any = get_context("forkserver" if "forkserver" in get_all_start_methods() else "spawn")
        if self._context.get_start_method() == "forkserver":
            self._context.set_forkserver_preload(PRELOADED)
        try:
            (self._folder / "logs").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"Cannot write in {folder}: {error.strerror}. Choose another --output.") from error

    def run(
        self, fits: Mapping[str, Sequence[str]], enough: Callable[[Outcome], bool] = lambda _: False
    ) -> dict[str, Outcome]:
        """By name, with a line on the console as each ends. Once an outcome is `enough`, fits are only reused."""
        gpus = _gpus_for(next(iter(fits.values()))) if fits else []
        slots = self._processes or len(gpus) or cpu_count()
        waiting, free, outcomes = deque(fits), list(range(slots)), dict[str, Outcome]()
        may_train, has_earlier = True, (self._folder / "finished").exists()
        running, others = dict[Future, tuple[str, int, float]](), set(active_children())
        try:
            while waiting or running:
                while waiting and free:
                    name, slot = waiting.popleft(), free.pop()
                    own_gpu = {"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} if gpus else {}
                    fit = self._start(fits[name], own_gpu, max(cpu_count() // slots, 1), may_train)
                    running[fit] = name, slot, time.monotonic()
                for fit in wait(running, return_when=FIRST_COMPLETED).done:
                    name, slot, started = running.pop(fit)
                    free.append(slot)
                    if not (outcome := Outcome(error=KILLED) if fit.exception() else fit.result()):
                        continue
                    outcomes[name] = outcome
                    if enough(outcome):
                        may_train = False
                        if not has_earlier:
                            waiting.clear()
                    state = "reused" if outcome.reused else f"{time.monotonic() - started:.0f} s"
                    state = f"failed. {outcome.error}" if outcome.error else state
                    print(f"[{len(outcomes)}/{len(fits)}] {name}: {state}", flush=True)
        finally:
            for process in set(active_children()) - others if running else ():
                process.terminate()
        return {name: outcomes[name] for name in fits if name in outcomes}

    def _start(self, arguments: Sequence[str], environment: dict[str, str], threads: int, may_train: bool) -> Future:
        """Each fit has a pool of its own, since one process that is killed ends its whole pool."""
        log = self._folder / "logs" / f"{digest(list(arguments))}.log"
        flags = ["--report=false", "--final=false", *arguments, f"--trainer.default_root_dir={self._folder / 'fits'}"]
        pool = ProcessPoolExecutor(1, self._context)
        fit = pool.submit(_work, flags, log, os.environ | environment, threads, may_train)
        pool.shutdown(wait=False)
        return fit


def _gpus_for(arguments: Sequence[str]) -> list[str]:
    """The machine's, as CUDA_VISIBLE_DEVICES names them, if this fit would use one."""
    if count := torch.cuda.device_count():
        # A fit that is refused says why once it runs.
        with suppress(UserError):
            count *= StreamCLI("fit", arguments).trainer.strategy.root_device.type == "cuda"
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (visible.split(",") if visible else list(map(str, range(count))))[:count]


def _work(
    arguments: list[str], log: Path, environment: dict[str, str], threads: int, may_train: bool
) -> Outcome | None:
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(threads)
    with log.open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    try:
        return _fit_or_reuse(arguments, log.parents[1], may_train)
    except UserError as error:
        return Outcome(error=" ".join(str(error).splitlines()))
    except Exception as error:
        traceback.print_exc()
        return Outcome(error=f"{type(error).__name__}, whose traceback is in {log}.")


def _fit_or_reuse(arguments: list[str], folder: Path, may_train: bool) -> Outcome | None:
    cli = StreamCLI("fit", arguments)
    cli.datamodule.setup("fit")
    run, idle = cli.pipeline.run, cli.model.task.idle_settings()
    settings = yaml.safe_load(run.config)
    del settings["trainer"]["devices"], settings["trainer"]["default_root_dir"]
    record = folder / "finished" / digest([settings, cli.datamodule.fingerprint(), _program(cli)])
    earlier = folder / "fits" / record.read_text(encoding="utf-8") / "metrics.json" if record.exists() else None
    if earlier and earlier.exists():
        return Outcome(json.loads(earlier.read_text()), earlier.parent, reused=True, idle_settings=idle)
    if not may_train:
        return None
    train(cli)
    with replacing(record) as partial:
        partial.write_text(run.path.name, encoding="utf-8")
    return Outcome(json.loads((run.path / "metrics.json").read_text()), run.path, idle_settings=idle)


def _program(cli: StreamCLI) -> list[str]:
    """The sources of the model, of its data and of this package, and the libraries that decide a result."""
    files = program_files(type(cli.model), type(cli.datamodule))
    sources = sorted(digest(file.read_text("utf-8")) for file in files if file.parent.name != "experiments")
    return [*sources, *map(metadata.version, ("torch", "lightning"))]
