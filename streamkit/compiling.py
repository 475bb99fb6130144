"""Importing this gives a line on the console when numba first compiles our loops, which would look like a hang."""

import sys

from numba.core import event


class CompilingNotice(event.Listener):
    given = False

    def on_start(self, started: event.Event) -> None:
        if not self.given and "_lightning." in str(started.data["dispatcher"].py_func.__module__):
            print(
                "Compiling some loops. This happens once, and takes up to half a minute.", file=sys.stderr, flush=True
            )
            self.given = True

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", CompilingNotice())
