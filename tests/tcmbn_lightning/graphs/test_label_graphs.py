"""Graphs from a model: what is pooled, the command, the callback and the files."""

import itertools
from pathlib import Path
from xml.etree import ElementTree

import networkx
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from tcmbn_lightning import TCMBN, LabelGraphs, fit, load, lssa, save_graphs
from tcmbn_lightning.graphs.label_graph import Moments, Sparsity
from tests.helpers import all_sets, loaded, quiet_trainer, small_table

NAMES = {"coin-000": "=1+1", "coin-001": "<b>$x$ & --", "coin-002": "bell\a"}


def orders():
    frame = small_table().replace({"label": NAMES})
    return frame.assign(
        entity=frame.entity.map("{:03}".format), time=pd.to_datetime(frame.time, unit="D").dt.round("s")
    )


@pytest.fixture(scope="module", params=["plus", "paper"])
def predictor(request):
    """With no shared clock, an answer depends on the entity's own events alone."""
    model = TCMBN(components=4) if request.param == "paper" else None
    return fit(orders(), model, 3, verbose=False, window=6, shared_clock=False)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    orders().to_csv(folder / "orders.csv")
    fit(folder / "orders.csv", max_epochs=2, verbose=False).save(folder / "model.ckpt")
    return folder / "model.ckpt"


def mean_covariance(predictor, histories):
    """By enumeration, of the event after each entity's last."""
    ((_, mixture),), sets = predictor._mixtures(histories, {}), all_sets(7)
    chances = mixture.log_prob(sets[:, None]).exp().T
    means = chances @ sets
    return (torch.einsum("es,si,sj->ij", chances, sets, sets) - means.T @ means).numpy() / len(means)


@pytest.mark.parametrize("position", [1, 9])
def test_a_position_pools_the_entities_that_reach_it(predictor, position):
    frame = orders()
    frame["position"] = frame.groupby("entity").time.rank(method="dense")
    reach = frame[(frame.position <= position) & (frame.groupby("entity").position.transform("max") >= position)]
    (graph,) = predictor.graphs(frame, positions=position, gamma=0.001)
    expected = mean_covariance(predictor, reach)
    assert graph.moments.events == reach.entity.nunique()
    np.testing.assert_allclose(graph.moments.covariance, expected, atol=1e-5)
    np.testing.assert_allclose(
        graph.solution.partial_correlations, lssa(expected, 0.001).partial_correlations, atol=1e-3
    )


def test_an_entity_alone_means_its_last_event_and_a_window_its_events(predictor):
    frame = orders()
    (graph,) = predictor.graphs(frame, entity="007")
    np.testing.assert_allclose(
        graph.moments.covariance, mean_covariance(predictor, frame[frame.entity == "007"]), atol=1e-5
    )
    (graph,) = predictor.graphs(frame, since="1970-01-05", before="20.01.1970", max_labels=4)
    inside = frame[(frame.time >= "1970-01-05") & (frame.time < "1970-01-20")]
    assert (graph.moments.events, len(graph.labels)) == (len(inside.groupby(["entity", "time"])), 4)


def test_the_command_writes_one_graph_four_ways_with_names_as_text(lightning, checkpoint):
    done = lightning("graph", "--ckpt_path", checkpoint, "--positions", "[1, 3]", "--edges", 21, "--output", "out")
    assert (done.status, done.out.count("21 edges")) == (0, 2)
    kinds = "csv", "graphml", "png", "svg"
    assert sorted(path.name for path in Path("out").iterdir()) == [
        f"position-{n}.{kind}" for n in (1, 3) for kind in kinds
    ]
    expected = load(checkpoint).graphs(orders(), positions=3, edges=21)[0].edges
    edges, graph = pd.read_csv("out/position-3.csv"), networkx.read_graphml("out/position-3.graphml")
    pd.testing.assert_frame_equal(edges, expected.replace("=1+1", "'=1+1"), check_dtype=False)
    for source, target, strength in expected.replace("bell\a", r"bell\x07").to_numpy():
        assert graph.edges[source, target]["partial_correlation"] == pytest.approx(strength)
    first, third = (
        {text.text: text.attrib for text in ElementTree.parse(f"out/position-{n}.svg").findall(".//{*}text")}
        for n in (1, 3)
    )
    assert [first[name] for name in ("=1+1", "<b>$x$ & --")] == [third[name] for name in ("=1+1", "<b>$x$ & --")]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--positions 500", "No chosen event is at position 500"),
        ("--positions [0]", "counted from 1"),
        ("--entity 7", "no entity '7'"),
        ("--since 2024-01-01", "The times run from 1970"),
        ("--before soon", "before must be a date"),
        ("--gamma 0.1 --edges 3", "either gamma or"),
        ("--data.path numbers.csv", "are plain numbers, but the model was trained on dates"),
        ("--output taken", "Cannot write"),
    ],
)
def test_a_mistake_is_named(lightning, checkpoint, flags, message):
    Path("taken").touch()
    small_table().to_csv("numbers.csv")
    done = lightning("graph", "--ckpt_path", checkpoint, *flags.split())
    assert (done.status, message in done.err) == (2, True), done.err


def test_the_callback_changes_no_score_and_ends_with_the_best_epochs_graph(fit, table):
    plain, drawn = fit(), fit("--config", "graphs", "--trainer.callbacks.every_n_epochs", 2)
    assert drawn.scores == plain.scores
    assert sorted(path.name for path in (drawn.folder / "graphs").iterdir()) == ["epoch-2", "final"]
    expected = load(drawn.folder / "best.ckpt").graphs(table)[0].edges
    pd.testing.assert_frame_equal(
        pd.read_csv(drawn.folder / "graphs/final/all-events.csv"), expected, check_dtype=False
    )


def test_a_bundle_of_labels_is_linked_and_its_table_is_not_overwritten(lightning):
    baskets = np.random.default_rng(0).choice(["a|b|c", "d|e", "f"], 2000)
    pd.DataFrame({"entity": np.arange(2000) // 20, "time": np.arange(2000), "label": baskets}).to_csv("all-events.csv")
    predictor = fit("all-events.csv", max_epochs=4, verbose=False, label_separator="|")
    edges = predictor.graphs("all-events.csv")[0].edges
    assert set((edges.source + edges.target)[edges.partial_correlation > 0.1]) == {"ab", "ac", "bc", "de"}
    predictor.save("model.ckpt")
    assert "overwrite the data" in lightning("graph", "--ckpt_path=model.ckpt", "--output=.").err


def test_the_callback_serves_a_plain_trainer():
    trainer = quiet_trainer(max_epochs=1, callbacks=LabelGraphs(positions=2, edges=3))
    trainer.fit(TCMBN(components=4), loaded(small_table()))
    assert len(pd.read_csv("graphs/final/position-2.csv")) == 3


def test_272_long_names_stay_inside_the_picture_and_apart(monkeypatch):
    names = [f"WIDE Medication with a very long name, in tablets of {n} MG" for n in range(272)]
    chain = np.eye(272) + (np.eye(272, k=1) + np.eye(272, k=-1)) / 3
    graph = Sparsity(0.2).graph("chain", Moments(names, [None] * 272, np.full(272, 0.1), chain, 1))
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    save_graphs([graph], "out")
    FigureCanvasAgg(figures[0])
    texts = [text for text in figures[0].axes[0].texts if "MG" in text.get_text()]
    assert len({text.get_text() for text in texts}) == 272
    assert all(figures[0].bbox.count_contains(text.get_window_extent().corners()) == 4 for text in texts)
    nearest = min(itertools.starmap(np.hypot, np.diff([text.get_position() for text in texts], axis=0)))
    assert nearest > texts[0].get_size() >= 8
