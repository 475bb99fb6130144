"""The back-test's errors by distance ahead and by series, and the verdict on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sftl_lightning.data.sorted_entries import SortedEntries
from sftl_lightning.report.rivals import RIVALS, beside_rivals
from sftl_lightning.stream.decomposition import Decomposition
from sftl_lightning.training.back_test import BANDS, BackTest
from streamkit.report.page import Verdict
from streamkit.report.resampling import resampled_sums, units_of
from streamkit.tables.moments import shown_span

FEWEST_ENTRIES, MOST_SERIES, SERIES_IN_METRICS = 10, 10_000, 50
WORDS = {"better": ("better", "than"), "worse": ("worse", "than"), "unclear": ("no different", "from")}
NO_VERDICT = Verdict(
    "SFTL's scores", "This run has no back-test: it learned too few entries whose series had a value before."
)


@dataclass
class Comparison:
    by_distance: pd.DataFrame
    """By band: how far it reaches, each forecast's error, and SFTL's over the best rival's, with a 95% interval."""
    by_series: pd.DataFrame
    """In the values' unit, the weakest first."""
    verdict: Verdict

    @classmethod
    def of(cls, state: Decomposition, entries: SortedEntries, back_test: BackTest, tuned_on: bool) -> Comparison | None:
        if not (forecasts := back_test.forecasts):
            return None
        frame = beside_rivals(state, entries, forecasts, back_test.before_the_run)
        frame = frame[frame.groupby("bands").value.transform("size") >= FEWEST_ENTRIES]
        if frame.empty:
            return None
        rivals = [name for name in RIVALS if name in frame]
        squares = frame[["means", *rivals]].sub(frame.value, axis=0).rename(columns={"means": "error"}) ** 2
        frame["coverage90"] = frame.value.between(frame.lowers, frame.uppers)
        scaled = squares.div(frame.spread**2, axis=0)
        bands = {BANDS[band]: _band(rows, scaled.loc[rows.index]) for band, rows in frame.groupby("bands")}
        by_distance = pd.DataFrame.from_dict(bands, orient="index")
        by_distance.insert(0, "ahead", [f"up to {shown_span(own, state.time_unit)}" for own in by_distance.reach])
        verdict = _verdict(by_distance, rivals, frame.origins.nunique(), tuned_on)
        return cls(by_distance, _by_series(entries, frame, squares), verdict)

    def metrics(self) -> dict[str, Any]:
        figures = self.by_distance.drop(columns="ahead").to_dict("index")
        found = {f"backtest/{band}/{name}": own for band, row in figures.items() for name, own in row.items()}
        by_series = self.by_series.head(SERIES_IN_METRICS).to_dict("records")
        return found | {"backtest/verdict": self.verdict.headline, "backtest/by_series": by_series}


def _band(rows: pd.DataFrame, squares: pd.DataFrame) -> dict[str, float]:
    """All series' errors after one origin move together, so the origins are what is drawn again."""
    errors = squares.mean() ** 0.5
    units, _ = units_of(pd.factorize(rows.origins)[0], "origins")
    sums = resampled_sums(units, squares.error, squares[errors.drop("error").idxmin()]) + 1e-24
    low, high = np.sqrt(np.quantile(sums[0] / sums[1], [0.025, 0.975])).tolist()
    size = {"reach": float(f"{(rows.time - rows.origins).max():.6g}"), "entries": len(rows)}
    return size | errors.to_dict() | {"coverage90": float(rows.coverage90.mean()), "ratio_low": low, "ratio_high": high}


def _by_series(entries: SortedEntries, frame: pd.DataFrame, squares: pd.DataFrame) -> pd.DataFrame:
    """Over the two nearer bands, where there are any."""
    frame = frame[frame.bands <= max(frame.bands.min(), 1)]
    grouped = frame.groupby("series")
    errors = (squares.loc[frame.index].groupby(frame.series).mean() ** 0.5).rename(columns={"error": "rmse"})
    table = errors.assign(coverage90=grouped.coverage90.mean(), entries=grouped.size())
    ratios = (errors.rmse + 1e-300) / errors.drop(columns="rmse").min(axis=1).clip(lower=1e-6 * grouped.spread.first())
    order = np.lexsort((-ratios, table.entries < FEWEST_ENTRIES))[:MOST_SERIES]
    firsts = entries.take(grouped.places.first().to_numpy()[order])
    return pd.DataFrame({"series": firsts.titles()}).join(table.take(order).reset_index(drop=True))


def _verdict(bands: pd.DataFrame, rivals: list[str], origins: int, tuned_on: bool) -> Verdict:
    tones = np.select([bands.ratio_high < 1, bands.ratio_low > 1], ["better", "worse"], "unclear")
    *others, last = (name.removeprefix("last_") for name in rivals)
    repeating = f"repeating the last {', '.join(others)}{' or ' * bool(others)}{last}"
    if len(set(tones)) == 1:
        headline = f"SFTL's forecasts are {' '.join(WORDS[tones[0]])} {repeating}"
    else:
        changes = [n for n in range(len(tones)) if n + 1 == len(tones) or tones[n] != tones[n + 1]]
        parts = ", then ".join(f"{WORDS[tones[n]][0]} {bands.ahead.iloc[n]} ahead" for n in changes)
        headline = f"Beside {repeating}, SFTL's forecasts are {parts}"
    ratios = "; ".join(
        f"{row.ahead} ahead, {(row.error + 1e-12) / (row[rivals].min() + 1e-12):.2f} "
        f"({row.ratio_low:.2f} to {row.ratio_high:.2f})"
        for _, row in bands.iterrows()
    )
    detail = (
        f"The pass stopped at {origins} point{'s' * (origins > 1)} to forecast entries that it had yet to read. Its "
        f"error over the best rival's, with a 95% interval: {ratios}. An error is an RMSE, with each series in its own "
        f"standard deviations.{' Tuning had read some of these entries.' * tuned_on}"
    )
    return Verdict(
        headline, detail, "worse" if "worse" in tones else "better" if set(tones) == {"better"} else "unclear"
    )
