import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamkit.errors import UserError
from tcmbn_lightning import SyntheticData
from tcmbn_lightning.experiments import sets
from tcmbn_lightning.experiments.result_table import ResultTable, Row
from tests.helpers import loaded_file, small_table, write_files

QUICK = "--trainer.max_epochs=1", "--trainer.limit_train_batches=3", "--processes=2"


@pytest.fixture(autouse=True)
def _no_network(monkeypatch):
    def fetch(_, folder):
        raise UserError(f"Cannot fetch {folder.name}")

    monkeypatch.setattr(sets, "fetch", fetch)


@pytest.mark.slow
def test_table_4_chooses_lambda_on_validation_and_explains_what_it_cannot_run(lightning):
    write_files({"data/defi/a.csv": small_table(200).to_csv(), "data/mimic3/a.csv": small_table(10).to_csv()})
    chosen = "--sets", "synthea", "mimic3", "defi", "--models", "TCMBN", "GRU-CP"
    done = lightning("reproduce", "table4", *chosen, *QUICK)
    table = pd.read_csv(done.folder / "table4.csv")
    assert "Cannot fetch synthea" in done.out
    assert table.data.tolist() == ["Synthea", "MIMIC-III", "Defi", "Defi"]
    notes = "lightning download synthea", "too few to score", "true next time", "chosen on validation"
    assert all(words in note for words, note in zip(notes, table.note, strict=True))
    fits = [json.loads(file.read_text()) for file in done.folder.glob("fits/*_tcmbn_fit*/metrics.json")]
    assert table.auc[3] == pytest.approx(max(fits, key=lambda fit: fit["val/auc"])["test/auc"], abs=1e-6)
    assert (len(fits), table.auc_published[3], np.isnan(table.nll[2])) == (3, 0.771, True)

    again = lightning("reproduce", "table5", "--sets", "defi", *QUICK)
    assert (again.out.count("reused"), "| TCMBN, λ = 0 |" in again.out) == (3, True)


@pytest.mark.slow
def test_table_2_has_classes_and_a_ceiling_and_survives_a_failing_cell(lightning):
    chosen = "--sets=pm", "--replicates=1", "--seeds=2", "--models", "Global frequency", "Personal frequency", "TCMBN"
    done = lightning("reproduce", "table2", *chosen, *QUICK, "--model.heads=2")
    table2, table3 = (pd.read_csv(f"runs/reproduce/table{n}.csv").set_index("model") for n in (2, 3))
    assert (done.status, "4 of 6 fits failed" in done.err) == (2, True)
    assert table2.runs.to_dict() == {"TCMBN": 2, "Personal frequency": 0, "Global frequency": 0, "The generator": 1}
    assert (table2.auc_std["TCMBN"] > 0, table3.g2c3_published["TCMBN"]) == (True, 0.74)
    assert table3.g1c1["The generator"] > table3.g1c1["TCMBN"]


@pytest.mark.slow
def test_figure_2_has_a_row_for_each_size(lightning, monkeypatch):
    monkeypatch.setattr("tcmbn_lightning.experiments.reproduce.COMPONENTS", (2, 3))
    folder = lightning("reproduce", "figure2", "--sets=pm", "--replicates=1", *QUICK).folder
    assert (pd.read_csv(folder / "figure2.csv").nll.nunique(), (folder / "figure2.png").exists()) == (2, True)


def test_the_ceiling_of_the_authors_first_set_is_the_known_one(real_data):
    assert sets.ceiling(loaded_file(real_data("pm_hm"), source=SyntheticData))["auc"] == pytest.approx(0.772, abs=6e-4)


def test_text_stays_text_in_each_format(tmp_path):
    rows = [Row("A", "x", [{"auc": 0.5}, {"auc": 0.7}], {"auc": 0.65}, r"=a|b_c & \input{d}")]
    markdown = ResultTable("t", "T", {"auc": "AUC"}, rows, {"A": "100%"}).write(tmp_path)
    assert r"| 0.600 ± 0.141 (0.650) | =a\|b_c & \\input{d} |" in markdown
    assert r"0.600 $\pm$ 0.141 (0.650) & =a$|$b\_c \& \textbackslash{}input\{d\} \\" in Path("t.tex").read_text()
    assert pd.read_csv("t.csv").note[0].startswith("'=")
