"""What the harness cannot check of the baselines: their formulas, and their configs."""

import numpy as np
import pytest
import torch
import yaml
from scipy.integrate import trapezoid
from scipy.stats import lognorm

from streamkit.configs import shipped_configs
from tcmbn_lightning.nn import intensities
from tcmbn_lightning.nn.gru import GruEncoder
from tcmbn_lightning.nn.intensities import Elapsed

HEADS = {
    "cp": lambda: intensities.ConditionalPoisson(8, 3),
    "rmtpp": lambda: intensities.Gompertz(8, 3),
    "lnm": lambda: intensities.LogNormalHazard(8, 3, 4),
    "attn": lambda: intensities.AttentionIntensity(8, 3, 1, 400),
}


def after(states, gap):
    """The third event of one sequence, and a gap after it."""
    return Elapsed(states, torch.arange(3.0).double(), np.array([0, 3]), torch.tensor([2]), states.new_tensor([gap]))


@torch.no_grad()
@pytest.mark.parametrize("name", HEADS)
def test_the_score_is_the_intensity_times_the_survival_by_quadrature(name):
    head, states, grid = HEADS[name]().double().eval(), torch.randn(3, 8).double(), np.geomspace(1e-8, 1.5, 300)
    rates = np.array([head.intensities(after(states, gap))[0][0].exp().numpy() for gap in grid])
    expected = rates[-1] * np.exp(-trapezoid(rates.sum(1) * grid, np.log(grid)))
    np.testing.assert_allclose(head(after(states, 1.5))[0].exp(), expected, rtol=0.01)


@torch.no_grad()
def test_the_log_normal_hazard_is_scipys():
    head, states = HEADS["lnm"]().double(), torch.randn(3, 8).double()
    weights, centres, log_widths = head.to_mixture(states[2]).chunk(3)
    parts, weights = lognorm(log_widths.exp(), scale=centres.exp()), weights.softmax(0).numpy()
    hazard = weights @ parts.pdf(0.7) / (weights @ parts.sf(0.7))
    found = head.own_intensities(after(states, 0.7))[0][0].exp()
    np.testing.assert_allclose(found, head.to_labels(states[2]).sigmoid() * hazard, rtol=1e-6)


def test_the_packed_gru_equals_torchs_on_each_sequence_alone():
    encoder, offsets = GruEncoder(5, 8), np.array([0, 2, 9, 10, 17])
    times = [torch.rand(int(length)).cumsum(0) for length in np.diff(offsets)]
    times, labels = [own - own[0] for own in times], torch.rand(17, 5).round()
    gaps = torch.cat([own.diff(prepend=own[:1]) for own in times])
    inputs = encoder.from_labels(labels) + encoder.from_gap((gaps[:, None] + 1e-3).log() / 4)
    expected = torch.cat([encoder.gru(own)[0] for own in inputs.tensor_split(offsets[1:-1].tolist())])
    torch.testing.assert_close(encoder(torch.cat(times), labels, offsets), expected)


@pytest.mark.parametrize("name", [name for name in shipped_configs() if name.startswith("models/")])
@pytest.mark.slow
def test_each_models_config_fits_resumes_and_predicts_or_says_why_not(lightning, table, name):
    run = lightning("fit", "--config=tcmbn_pm", "--config", name, "--data.path", table, "--trainer.max_epochs=1")
    saved, own = (
        yaml.safe_load(path.read_text())["model"] for path in (run.folder / "config.yaml", shipped_configs()[name])
    )
    assert saved["class_path"] == own["class_path"]
    assert saved.get("init_args", {}).get("learning_rate") != 0.0002
    assert (run.metrics["test/nll"] is None) == name.startswith("models/gru")
    if name == "models/personal_frequency":
        assert all(run.metrics[f"test/{score}"] == run.metrics[f"baseline/{score}"] for score in ("auc", "f1", "nll"))
    last = run.folder / "last.ckpt"
    assert lightning("fit", "--ckpt_path", last, "--trainer.max_epochs=2").metrics["fit/epochs_run"] == 1
    predicted = lightning("predict", "--ckpt_path", last, "--output=next.csv")
    assert (predicted.status, "true time" in predicted.err) == ((2, True) if "gru" in name else (0, False))
    if "cmbn" not in name:
        assert "has no graph" in lightning("graph", "--ckpt_path", last).err
