"""All that is fixed at the start of a stream: the scaling, the settings, the own parts and the intervals' widening."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd

from sftl_lightning.inference.intervals import Widening
from sftl_lightning.inference.observation import modelled
from sftl_lightning.inference.settings import Settings
from sftl_lightning.stream.bounds import check_bounds
from sftl_lightning.stream.decomposition import Decomposition, Pace, Start, check_sizes
from sftl_lightning.stream.entries import Entries, TensorColumns, series_step, stream_step
from sftl_lightning.stream.scaling import Scaling, choose_scaling
from sftl_lightning.stream.series import SeriesTable
from sftl_lightning.stream.warm_up import compile_loops
from sftl_lightning.tuning.blend import with_blend
from sftl_lightning.tuning.own_part import Tuned, tune_own_parts
from sftl_lightning.tuning.sample import Sample
from sftl_lightning.tuning.search import defaults, search
from sftl_lightning.tuning.widening import measure_widening
from streamkit.errors import UserError
from streamkit.tables.splits import Split

# The scaling and the sample come from this many times `tuning_entries`, from the start of the stream.
HEAD_FACTOR = 25
FEWEST_ENTRIES, FEWEST_TIMESTAMPS, FEWEST_FOR_OWN_PARTS = 100, 5, 36
# Beside own parts, the factors are tuned in full only where a rough guess already earns this share of some answers.
PROMISING_SHARE = 0.5
TOO_FEW = f"Tuning needs {FEWEST_ENTRIES} entries at {FEWEST_TIMESTAMPS} times, so open settings have fixed defaults."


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
    inner = head.with_values(modelled(head.values, given.counts))
    scaling, pace = (
        choose_scaling(given, inner.of_split(Split.TRAIN)),
        Pace(train.times[len(train) // 100].item(), series_step(train)),
    )
    untuned = given.filled(**defaults(given, len(head.names), stream_step(train.times, train.series), seed))
    start, settled = Start(untuned, scaling, Widening(), 0, pace, SeriesTable(columns.modes)), scaling.of(head).settled
    inner, train = inner[settled], inner[settled].of_split(Split.TRAIN)
    random, sample = np.random.default_rng(seed), None
    if given.tuning_passes and len(train):
        sample = _sample(inner, scaling).bounded(given.tuning_entries, random)
        taught = sample.times[~sample.validation]
        if len(taught) < FEWEST_ENTRIES or len(np.unique(taught)) < FEWEST_TIMESTAMPS:
            sample = None
        elif not sample.has_validation:
            sample = sample[~sample.validation]
    beginnings = _Beginnings(start, columns, train, sample, random, seed)
    if len(train) and (
        given.own_part
        or given.cycles
        or (given.tuning_passes and given.own_part is None and len(train) >= FEWEST_FOR_OWN_PARTS)
    ):
        beginnings.tune_own_parts(given)
    settings = search(given, sample, head.object_count, seed, shared, beginnings.needs_factors) if sample else untuned
    return beginnings.final(settings)


class _Beginnings:
    """The stream's start for some settings of the factors, each completed by what is measured with them."""

    def __init__(
        self,
        start: Start,
        columns: TensorColumns,
        train: Entries,
        sample: Sample | None,
        random: np.random.Generator,
        seed: int,
    ) -> None:
        self._start, self._columns, self._train, self._sample = start, columns, train, sample
        self._random, self._seed, self._series = random, seed, SeriesTable(columns.modes)
        self._tuned: Tuned | None = None
        self._latest: Start | None = None

    def tune_own_parts(self, given: Settings) -> None:
        self._series.add(self._train)
        self._tuned = tune_own_parts(given, self._train, self._series, self._seed)

    def needs_factors(self, settings: Settings) -> bool:
        own = self._tuned and self._completed(settings).own
        return not own or 1 - min(own.blend.shares) >= PROMISING_SHARE

    def final(self, settings: Settings) -> Start:
        """Without the own parts where they earn no share."""
        start = self._completed(settings)
        if self._tuned and start.own and (settings.own_part or settings.cycles or any(start.own.blend.shares)):
            return start._replace(settings=replace(settings, own_part=True, cycles=self._tuned.periods))
        return start._replace(
            settings=replace(settings, own_part=False, cycles=None), series=self._start.series, own=None
        )

    def _completed(self, settings: Settings) -> Start:
        if self._latest and self._latest.settings == settings:
            return self._latest
        start, sample, tuned = self._start._replace(settings=settings), self._sample, self._tuned
        if sample:
            start = start._replace(
                widening=measure_widening(settings, sample, deepcopy(self._random)), tuned_on=len(sample)
            )
        if tuned:
            start = start._replace(series=self._series, own=tuned.start, tuned_on=start.tuned_on or len(self._train))
            trial = Decomposition(self._columns, self._train.time_unit, deepcopy(start))
            start = start._replace(own=with_blend(tuned.start, trial, self._train[tuned.read], self._seed))
        self._latest = start
        return start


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
    return not gains.mean() <= 0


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
