"""The `lightning` command. Importing Lightning takes seconds, so that waits until a subcommand needs it."""

import atexit
import errno
import gc
import os
import sys
from collections.abc import Sequence
from importlib import metadata
from pkgutil import resolve_name

from streamkit.configs import PRODUCT, shipped_configs
from streamkit.errors import UserError
from streamkit.signals import INTERRUPTED, exiting_on_sigterm

COLLECTION_THRESHOLD = 50_000
NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG

USAGE = """\
usage: lightning COMMAND [options]

Learn from streams of timestamped events.

commands:
{commands}

examples:
{examples}

configs: {configs}

`lightning COMMAND --help` lists the options."""


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    (name, *options), commands = arguments or ["--help"], PRODUCT["commands"]
    try:
        if name in ("-h", "--help"):
            lines = "\n".join(f"  {command:<11}{purpose}" for command, (_, purpose) in commands.items())
            examples = "\n".join(f"  {line}" for line in PRODUCT["examples"])
            print(USAGE.format(commands=lines, examples=examples, configs=", ".join(shipped_configs())))
        elif name == "--version":
            print(metadata.version("tcmbn-lightning"))
        elif name in commands:
            with exiting_on_sigterm():
                resolve_name(commands[name][0])(options)
        else:
            raise UserError(f"{name!r} is not a command. Start with one of: {', '.join(commands)}.")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        advice = "Files written before are whole. Make room, and resume from any last.ckpt."
        print(f"Error: {error.strerror}. {advice}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Imports make millions of lasting objects, which the collector would walk again and again.
    gc.set_threshold(COLLECTION_THRESHOLD)
    statuses: list[int] = []
    atexit.register(_leave, statuses)
    statuses.append(run(sys.argv[1:]))
    sys.exit(statuses[0])


def _leave(statuses: list[int]) -> None:
    """After every other exit handler. Taking torch's modules apart would take seconds more."""
    for status in statuses:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
