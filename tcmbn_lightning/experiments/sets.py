"""The data that a reproduced table is run on: the user's files, or else the public edition. Never a stand-in."""

from dataclasses import dataclass, field
from pkgutil import resolve_name

import numpy as np

from streamkit.configs import find_config, read_yaml
from streamkit.errors import UserError
from streamkit.storage.downloads import editions, fetch
from streamkit.storage.files import data_folder
from streamkit.tables.splits import Split
from tcmbn_lightning.datamodules.events_data import EventsData
from tcmbn_lightning.datamodules.named import SyntheticData
from tcmbn_lightning.evaluation.metrics import label_scores
from tcmbn_lightning.sources.simulator import Shape
from tcmbn_lightning.sources.synthetic import GROUPS, chances_after

FEWEST_TEST_EVENTS = 200


@dataclass
class PaperSet:
    """One of the paper's, with a DataModule for each of its replicates, or else what keeps it from being run."""

    name: str
    replicates: list[EventsData] = field(default_factory=list)
    fault: str = ""

    @classmethod
    def find(cls, name: str, replicates: int, download: bool) -> PaperSet:
        config = read_yaml(find_config(f"tcmbn_{name}"))["data"]
        kind, settings = resolve_name(config["class_path"]), config["init_args"]
        variants = [{"replicate": n + 1} for n in range(replicates)] if kind is SyntheticData else [{}]
        found = [kind(**settings | variant) for variant in variants]
        source = found[0].source
        folder = data_folder(must_exist=False) / source.name
        supply = f"Put {source.files} in $TCMBN_DATA/{source.name}."
        if download and not folder.is_dir() and source.name in editions():
            try:
                fetch(editions()[source.name], folder)
            except UserError as error:
                print(f"  {error}")
        if not folder.is_dir() and isinstance(source.stand_in, Shape):
            return cls(name, fault=f"Missing. Run `lightning download {source.name}`, or supply your own. {supply}")
        try:
            for data in found:
                data.setup("any")
        except UserError as error:
            return cls(name, fault=" ".join(str(error).splitlines()))
        if (events := len(found[0].events.predicted(Split.TEST))) < FEWEST_TEST_EVENTS:
            return cls(name, fault=f"{found[0].edition} has {events} test events, too few to score. {supply}")
        return cls(name, found)

    def flags(self) -> list[list[str]]:
        """For each replicate."""
        config, numbers = f"--config=tcmbn_{self.name}", (data.hparams.get("replicate") for data in self.replicates)
        return [[config, f"--data.replicate={number}"] if number else [config] for number in numbers]

    def describe(self) -> str:
        if self.fault:
            return self.fault
        first, last = self.replicates[0], self.replicates[-1]
        if first is last:
            return f"{first.edition}: {first.sizes()}"
        return f"{first.edition} to {last.edition}, simulated. The first has {first.sizes()}"


def ceiling(data: EventsData) -> dict[str, float]:
    """The test scores of the generator's own probabilities on PM or HM, which no model can beat but by chance."""
    events, scores = data.events, {}
    held = events.multi_hot(np.arange(len(events.times)), len(GROUPS))
    before = held.cumsum(0) - held
    chances = chances_after(before - before[events.starts[:-1]].repeat(events.lengths, 0))
    # An event with no label is drawn again.
    chances /= 1 - (1 - chances).prod(1, keepdims=True)
    for split in (Split.VAL, Split.TEST):
        scores[split] = label_scores(chances[events.predicted(split)], held[events.predicted(split)] > 0, np.nan)
    by_label = dict(zip(data.schema.labels, scores[Split.TEST].auc.tolist(), strict=True))
    return scores[Split.TEST].summary(scores[Split.VAL].best_threshold) | by_label
