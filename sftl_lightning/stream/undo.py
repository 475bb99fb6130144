"""An update that fails part way leaves the stream as it was."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sftl_lightning.stream.decomposition import Decomposition
from sftl_lightning.stream.entries import Entries


@contextmanager
def all_or_nothing(state: Decomposition, entries: Entries) -> Iterator[None]:
    """Keeps a copy of only what learning these entries can overwrite, so its cost does not grow with the stream."""
    posterior, scaling, form = state.factors.posterior, state.scaling, state.factors.posterior.form
    found = [state.factors.find(mode, names) for mode, names in entries.names.items()]
    known = (numbers := np.concatenate(found))[numbers >= 0]
    places: list[tuple[np.ndarray, Any]] = [(column, known) for column in posterior.objects]
    places += [(array, ...) for core in (form.first, form.second) for array in (core.unfolded, core.evidence)]
    places.append((posterior.noise, ...))
    series = np.setdiff1d(state.series.find(entries), -1)
    places += [(column, series) for column in (*state.series.rows, *state.alarms.watches)]
    owners: list[Any] = [
        state,
        posterior,
        state.factors.intervals,
        state.online,
        state.last_values,
        state.series,
        state.alarms,
    ]
    if state.own:
        parts, chains = state.own.posterior, state.own.chains(series[state.own.covers(series)])
        chains = np.union1d(chains, parts.chains.courses[chains, None].clip(0) + np.arange(parts.structure.rank))
        places += [(column, chains) for column in parts.chains]
        owners += [state.own, parts]
    # Taking rows by number already copies them.
    cells = [array.copy() if rows is ... else array[rows] for array, rows in places]
    # The history and the timeline only gain rows, past the counts that these attributes hold.
    attributes: list[Any] = [(own, dict(own)) for own in (*map(vars, owners), scaling.waiting)]
    growing: list[dict[Any, Any]] = [*state.factors.objects.numbers, scaling.of_objects, state.series.numbers]
    growing += state.series.objects.values()
    counts = list(map(len, growing))
    try:
        yield
    except BaseException:
        for (array, rows), before in zip(places, cells, strict=True):
            array[rows] = before
        for own, values in attributes:
            own.clear()
            own.update(values)
        for names, count in zip(growing, counts, strict=True):
            while len(names) > count:
                names.popitem()
        raise
