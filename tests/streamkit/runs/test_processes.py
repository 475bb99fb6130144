"""Several processes, on the CPU over loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from streamkit.configs import shipped_configs
from streamkit.tables.splits import Split
from tcmbn_lightning.features.loader import Loader
from tests.conftest import Outcome
from tests.helpers import ROOT, leavers, loaded, small_table
from tests.sftl_lightning.helpers import waves
from tests.streamkit.runs.two_nodes import run_all

LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
WITHOUT_DROPOUT = {
    "tcmbn": ["--model.dropout=0"],
    "transformer_lg": ["--model.dropout=0"],
    "tcmbn_plus": ["--model.dropout=0", "--model.label_dropout=0"],
}
WITHOUT_DROPOUT["tcmbn_tuned"] = WITHOUT_DROPOUT["tcmbn"]


def write_few():
    """Nine training sequences leave one process with nothing in the last step, and in the whole test split."""
    frame = small_table(14)
    frame.assign(split=frame.entity.map(lambda n: "train" if n < 9 else "val" if n < 13 else "test")).to_csv("few.csv")


def test_processes_get_every_sequence_once_and_even_work():
    data = loaded(small_table(200))
    batches = data.batches(Split.TRAIN)
    steps = list(zip(*(Loader(batches, 40, lambda: [0], rank, 3) for rank in range(3)), strict=True))
    gaps = data.events.gaps_before(data.events.predicted(Split.TRAIN))
    assert sorted(torch.cat([own.gaps for step in steps for own in step]).tolist()) == pytest.approx(sorted(gaps))
    assert all(max(own.events for own in step) - min(own.events for own in step) <= 2 for step in steps)


def test_two_processes_end_with_the_scores_of_one(fit):
    write_few()
    one = fit("--model.dropout", 0, "--trainer.default_root_dir", "one", path="few.csv", epochs=3)

    command = [sys.executable, "-m", "streamkit", "fit", "--config", one.folder / "config.yaml"]
    command += ["--trainer.devices=2", "--config=ddp", "--trainer.default_root_dir=two"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180, env=os.environ | LOOPBACK)
    two = Outcome(done.returncode, done.stdout, done.stderr)

    assert two.scores == pytest.approx(one.scores, abs=1e-4)
    assert (len(list(Path("two").iterdir())), two.out.count("Data: "), two.err) == (1, 1, "")


def commands(root, *options):
    models = [name.removeprefix("models/") for name in shipped_configs() if name.startswith("models/")]
    events = "fit", "--config=tcmbn_defi", "--data.path=few.csv", "--data.batch_size=8", "--trainer.max_epochs=2"
    events += ("--trainer.callbacks+=tests.streamkit.runs.two_nodes.FirstGradient",)
    lines = {name: [*events, f"--config=models/{name}", *WITHOUT_DROPOUT.get(name, [])] for name in models}
    lines["binned"] = [*events, "--model.dropout=0", "--config=graphs"]
    lines["horizon"] = [*events, "--config=models/tcmbn_plus", *WITHOUT_DROPOUT["tcmbn_plus"], "--data.horizon=5"]
    lines["sftl"] = ["fit", "--config=tensor", "--data.path=waves.csv", "--data.modes=[site, sensor]", "--model.rank=2"]
    lines["sftl"].append("--model.tuning_passes=30")
    lines["scored"] = ["test", "--ckpt_path", str(ROOT / "tests/stored/format_1.ckpt")]
    lines["scored"] += ["--data.path", str(ROOT / "tests/stored/simulated.csv")]
    lines["predicted"] = ["predict", "--ckpt_path", str(ROOT / "tests/stored/horizon_format_4.ckpt")]
    lines["predicted"] += ["--data.path=many.csv", f"--output={root}.csv"]
    here = "--trainer.accelerator=cpu", *options
    return {name: [*line, *here, f"--trainer.default_root_dir={root}/{name}"] for name, line in lines.items()}


@pytest.mark.slow
def test_two_nodes_give_every_model_the_gradient_and_the_scores_of_one_process(monkeypatch):
    write_few()
    leavers(9000, days=100).to_csv("many.csv")
    waves(times=30).to_csv("waves.csv", index=False)
    Path("commands.json").write_text(json.dumps([*commands("two", "--config=ddp", "--trainer.num_nodes=2").values()]))
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"
    torchrun, environment = [sys.executable, "-m", "torch.distributed.run", *meeting], os.environ | LOOPBACK
    environment |= {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    nodes = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={node}", "-m", "tests.streamkit.runs.two_nodes", "commands.json"], env=environment
        )
        for node in range(2)
    ]
    try:
        run_all(commands("one").values(), monkeypatch.setattr)
        assert [node.wait(240) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()

    assert Path("one.csv").read_text() == Path("two.csv").read_text()
    for name in commands("one").keys() - {"predicted"}:
        (one,), (two,) = (Path(root, name).glob("*/metrics.json") for root in ("one", "two"))
        scores = [
            {
                key: score
                for key, score in json.loads(file.read_text()).items()
                if not key.endswith(("second", "seconds", "by_series"))
            }
            for file in (one, two)
        ]
        assert scores[1] == pytest.approx(scores[0], abs=2e-4), name
        if name not in ("sftl", "scored"):
            gradients = (torch.load(Path(root, name, "gradient.pt")) for root in ("one", "two"))
            torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
    chosen, edges = (
        [next(Path(root).glob(file)) for root in ("one", "two")]
        for file in ("sftl/*/chosen.yaml", "binned/*/g*/*/*.csv")
    )
    assert chosen[0].read_text() == chosen[1].read_text()
    pd.testing.assert_frame_equal(*map(pd.read_csv, edges), atol=1e-4)
