"""All that is fixed at the start of a stream: the scaling, the settings and the intervals' widening."""

import numpy as np

from sftl_lightning.inference.intervals import Widening
from sftl_lightning.inference.settings import Settings
from sftl_lightning.inference.warm_up import compile_loops
from sftl_lightning.stream.decomposition import Decomposition, Start, check_sizes
from sftl_lightning.stream.entries import Entries, TensorColumns, median_gap
from sftl_lightning.stream.scaling import Scaling, choose_scaling
from sftl_lightning.tuning.sample import Sample
from sftl_lightning.tuning.search import defaults, search
from sftl_lightning.tuning.widening import measure_widening
from streamkit.errors import UserError
from streamkit.tables.splits import Split

# The scaling and the sample come from this many times `tuning_entries`, from the start of the stream.
HEAD_FACTOR = 25
FEWEST_ENTRIES, FEWEST_TIMESTAMPS = 100, 5
TOO_FEW = f"Tuning needs {FEWEST_ENTRIES} entries at {FEWEST_TIMESTAMPS} times, so open settings have fixed defaults."


def new_stream(
    given: Settings, columns: TensorColumns, head: Entries, seed: int, shared: bool = False
) -> Decomposition:
    """Choose what `given` leaves open from the stream's first entries, and learn none of them yet."""
    compile_loops()
    check_sizes(head, columns)
    return Decomposition(columns, head.time_unit, _start(given, head, seed, shared))


def _start(given: Settings, head: Entries, seed: int, shared: bool) -> Start:
    given = given if given.center is None else given.filled(level=0.0)
    head = head[head.records["split"] != Split.TEST][: HEAD_FACTOR * given.tuning_entries]
    train = head.of_split(Split.TRAIN)
    if not len(train):
        raise UserError(f"{head.origin} does not start with training entries. Give rows with a value, marked train.")
    scaling, times = choose_scaling(given, train), np.unique(train.times)
    if given.lengthscale is None and len(times) == 1:
        raise UserError(
            f"{head.origin} starts with entries of one time only, which say nothing of how fast values change.\n"
            "Give entries at several times, or set model.lengthscale."
        )
    head = head[scaling.of(head).settled]
    if given.tuning_passes and len(head):
        random = np.random.default_rng(seed)
        sample = _sample(head, scaling).bounded(given.tuning_entries, random)
        taught = sample.times[~sample.validation]
        if len(taught) >= FEWEST_ENTRIES and len(np.unique(taught)) >= FEWEST_TIMESTAMPS:
            sample = sample if sample.has_validation else sample[~sample.validation]
            settings = search(given, sample, head.object_count, seed, shared)
            return Start(settings, scaling, measure_widening(settings, sample, random), len(sample))
    return Start(given.filled(**defaults(given, len(head.names), median_gap(times), seed)), scaling, Widening(), 0)


def _sample(head: Entries, scaling: Scaling) -> Sample:
    names, places = zip(*map(head.objects, head.names), strict=True)
    sizes = [len(found) for found in names]
    return Sample(
        times=head.times,
        objects=np.column_stack(places) + np.cumsum([0, *sizes[:-1]]),
        values=scaling.of(head).standardised(head.values).clip(-1e3, 1e3),
        validation=head.records["split"] == Split.VAL,
        modes=np.arange(len(sizes)).repeat(sizes),
        names=np.concatenate(names),
    )
