"""The published sets, fold 0, as the shipped configs run them."""

import pytest


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize(
    ("config", "file", "authors"),
    [
        pytest.param("server", "server.npy", 0.155, marks=pytest.mark.slow),
        pytest.param("beijing3", "beijing_15k.npy", 0.460, marks=pytest.mark.slow),
        ("beijing2", "beijing_20k.npy", 0.232),
    ],
)
def test_cp_beats_the_authors_program_with_honest_intervals(lightning, real_data, monkeypatch, config, file, authors):
    monkeypatch.setenv("TCMBN_DATA", str(real_data(f"tensors/{file}").parents[1]))
    metrics = lightning("fit", "--config", f"sftl_{config}").metrics
    # Tuning follows each processor's rounding, so this leaves room. `make reproduce-sftl` gives the figures.
    assert metrics["test/rmse"] < {"server": 0.45, "beijing3": 0.565, "beijing2": 0.93}[config] * authors
    assert 0.87 <= metrics["test/coverage90"] <= 0.94
