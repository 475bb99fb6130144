"""The names and the contents of a graph's files."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import networkx
import numpy as np
import pandas as pd

import tcmbn_lightning
from tests.helpers import small_table


def test_no_two_entities_share_a_file_even_where_letter_case_does_not_count():
    names = ["a/b", "a b", "a-b", "a.b", "a--b", "-1", "1", "Ann", "ann", "Bo", "x" * 70 + "1", "x" * 70 + "2", "/"]
    frame = small_table(len(names)).assign(entity=lambda rows: rows.entity.map(names.__getitem__))
    predictor = tcmbn_lightning.fit(frame, max_epochs=1, verbose=False)
    stems = {name: predictor.graphs(frame, entity=name)[0].file_stem for name in names}
    assert len({stem.casefold() for stem in stems.values()}) == len(names)
    assert [stems[name] for name in ("a-b", "Bo", "1")] == ["entity-a-b", "entity-Bo", "entity-1"]


def test_graphml_spells_booleans_as_its_schema_does_and_leaves_text_alone():
    graph = tcmbn_lightning.binary_graph(pd.DataFrame(np.random.default_rng(0).random((50, 3)) < 0.5), components=2)
    tcmbn_lightning.save_graphs(replace(graph, title="True"), "out")
    (file,) = Path("out").glob("*.graphml")
    assert {"true", "True"} <= {element.text for element in ElementTree.parse(file).iter()}
    assert [networkx.read_graphml(file).graph[name] for name in ("converged", "title")] == [True, "True"]
