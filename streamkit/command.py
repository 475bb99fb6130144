"""The `lightning` command. Importing Lightning takes seconds, so that waits until a subcommand needs it."""

import errno
import gc
import sys
from collections.abc import Sequence
from importlib import metadata
from pkgutil import resolve_name

from streamkit.configs import shipped_configs
from streamkit.errors import UserError
from streamkit.signals import INTERRUPTED, exiting_on_sigterm

SUBCOMMANDS = {
    "fit": ("streamkit.subcommands:fit", "Train a model, then score its best checkpoint on the test split"),
    "validate": ("streamkit.subcommands:validate", "Score a checkpoint on the validation split"),
    "test": ("streamkit.subcommands:test", "Score a checkpoint on the test split"),
    "predict": ("streamkit.subcommands:predict", "Write each entity's next event, or a tensor's answers to queries"),
    "graph": ("tcmbn_lightning.graphs.command:graph", "Draw which labels go together"),
    "sweep": ("streamkit.sweeps:sweep", "Run a W&B sweep file on this machine, with no account"),
    "reproduce": ("tcmbn_lightning.experiments.reproduce:reproduce", "Run one of the TCMBN paper's tables"),
    "download": ("streamkit.downloads:download", "Fetch the public data sets into the data folder"),
}
COLLECTION_THRESHOLD = 50_000
NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG

USAGE = """\
usage: lightning COMMAND [options]

Learn from streams of timestamped events.

commands:
{commands}

examples:
  lightning download defi
  lightning fit --config tcmbn_defi --trainer.max_epochs 20
  lightning fit --config events --data.path orders.csv --data.entity customer --data.time date --data.labels item
  lightning fit --ckpt_path runs/RUN/last.ckpt
  lightning test --ckpt_path runs/RUN/best.ckpt
  lightning predict --ckpt_path runs/RUN/best.ckpt --output next.csv --top_k 5
  lightning graph --ckpt_path runs/RUN/best.ckpt --positions '[1, 101]' --output graphs
  lightning sweep --config sweeps/lambda_components
  lightning fit --config tensor --data.path readings.csv --data.modes '[site, sensor]'
  lightning predict --ckpt_path runs/RUN/best.ckpt --data.path queries.csv --output answers.csv

configs: {configs}

`lightning COMMAND --help` lists the options."""


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    name, *options = arguments or ["--help"]
    try:
        if name in ("-h", "--help"):
            commands = "\n".join(f"  {command:<11}{purpose}" for command, (_, purpose) in SUBCOMMANDS.items())
            print(USAGE.format(commands=commands, configs=", ".join(shipped_configs())))
        elif name == "--version":
            print(metadata.version("tcmbn-lightning"))
        elif name in SUBCOMMANDS:
            with exiting_on_sigterm():
                resolve_name(SUBCOMMANDS[name][0])(options)
        else:
            raise UserError(f"{name!r} is not a command. Start with one of: {', '.join(SUBCOMMANDS)}.")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        print(
            f"Error: {error.strerror}. Files written before are whole. Make room, and resume from any last.ckpt.",
            file=sys.stderr,
        )
        return 2
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Imports make millions of lasting objects, which the collector would walk again and again, and once more at exit.
    gc.set_threshold(COLLECTION_THRESHOLD)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
