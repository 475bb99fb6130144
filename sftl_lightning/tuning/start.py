"""All that is fixed at the start of a stream: the scaling, the settings, the own parts and the intervals' widening."""

import numpy as np
import pandas as pd

from sftl_lightning.inference.intervals import Widening
from sftl_lightning.inference.observation import modelled
from sftl_lightning.inference.settings import Settings
from sftl_lightning.stream.bounds import check_bounds
from sftl_lightning.stream.decomposition import Decomposition, Pace, Start, check_sizes
from sftl_lightning.stream.entries import Entries, TensorColumns, stream_step
from sftl_lightning.stream.scaling import Scaling, choose_scaling
from sftl_lightning.stream.series import SeriesTable
from sftl_lightning.stream.warm_up import compile_loops
from sftl_lightning.tuning.beginnings import Beginnings
from sftl_lightning.tuning.own_part import tune_own_parts
from sftl_lightning.tuning.sample import Sample
from sftl_lightning.tuning.search import defaults, search
from streamkit.errors import UserError
from streamkit.tables.splits import Split

# The scaling and the sample come from this many times `tuning_entries`, from the start of the stream.
HEAD_FACTOR = 25
FEWEST_ENTRIES, FEWEST_TIMESTAMPS, FEWEST_FOR_OWN_PARTS = 100, 5, 24
TOO_FEW = (
    f"Tuning needs {FEWEST_ENTRIES} entries at {FEWEST_TIMESTAMPS} times, or series of 20 values, so defaults are used."
)


def new_stream(
    given: Settings, columns: TensorColumns, head: Entries, seed: int, shared: bool = False
) -> Decomposition:
    """Choose what `given` leaves open from the stream's first entries, and learn none of them yet."""
    compile_loops()
    check_sizes(head, columns)
    check_bounds(given.bounds, head)
    return Decomposition(columns, head.time_unit, _start(given, columns, head, seed, shared))


def _start(given: Settings, columns: TensorColumns, head: Entries, seed: int, shared: bool) -> Start:
    given = given if given.center is None else given.filled(level=0.0)
    head = head[head.records["split"] != Split.TEST][: HEAD_FACTOR * given.tuning_entries]
    train = head.of_split(Split.TRAIN)
    if not len(train):
        raise UserError(f"{head.origin} does not start with training entries. Give rows with a value, marked train.")
    if given.lengthscale is None and train.times[0] == train.times[-1]:
        raise UserError(
            f"{head.origin} starts with entries of one time only, which say nothing of how fast values change.\n"
            "Give entries at several times, or set model.lengthscale."
        )
    given = given.filled(counts=given.center is None and given.scale is None and _are_counts(train))
    head = head.with_values(modelled(head.values, given.counts))
    scaling = choose_scaling(given, head.of_split(Split.TRAIN))
    settings = given.filled(**defaults(given, len(head.names), stream_step(train.times, train.series), seed))
    untuned = Start(settings, scaling, Widening(), 0, Pace.of(train), SeriesTable(columns.modes))
    head, random = head[scaling.of(head).settled], np.random.default_rng(seed)
    if not len(train := head.of_split(Split.TRAIN)):
        return untuned
    sample = _bounded_sample(head, scaling, given.tuning_entries, random) if given.tuning_passes else None
    may_help = given.own_part is None and given.tuning_passes and len(train) >= FEWEST_FOR_OWN_PARTS
    tuned = tune_own_parts(given, train, columns.modes, seed) if given.own_part or given.cycles or may_help else None
    beginnings = Beginnings(untuned, columns, sample, tuned, random)
    if sample:
        settings = search(given, sample, head.object_count, seed, shared, beginnings.needs_factors)
    return beginnings.final(settings)


def _bounded_sample(head: Entries, scaling: Scaling, size: int, random: np.random.Generator) -> Sample | None:
    """None where it is too small to tune on."""
    sample = _sample(head, scaling).bounded(size, random)
    taught = sample.times[~sample.validation]
    if len(taught) < FEWEST_ENTRIES or len(np.unique(taught)) < FEWEST_TIMESTAMPS:
        return None
    return sample if sample.has_validation else sample[~sample.validation]


def _are_counts(train: Entries) -> bool:
    """Whole numbers from 0 up, whose changes are more nearly of one size once they are roots."""
    values = train.values
    if len(values) < FEWEST_ENTRIES or (values < 0).any() or (values % 1).any():
        return False
    roots = modelled(values, True)
    changes = pd.DataFrame({"plain": values, "roots": roots}).groupby(train.series).diff().abs()
    sizes = changes.groupby(train.series).transform("mean")
    gains = np.log(sizes.plain / sizes.roots / (2 * roots))
    # Series without two values can say nothing against it.
    return bool(gains.mean() > 0 or (changes.plain.isna().all() and values.any()))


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
