"""A user's own model, and the compiled kernels' place beside a user's own layers."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch import nn

import tcmbn_lightning
from streamkit.errors import UserError
from tcmbn_lightning import TCMBN, EventModel
from tcmbn_lightning.evaluation.causality import reads_ahead
from tcmbn_lightning.nn.counting import Encoded
from tcmbn_lightning.nn.heads import MixtureHead
from tcmbn_lightning.nn.knowledge import GroupKnowledge
from tcmbn_lightning.nn.mixture import BernoulliMixture
from tcmbn_lightning.nn.tilted import TiltedHead
from tcmbn_lightning.nn.transformer import TransformerEncoder
from tests.helpers import small_table, write_files
from tests.tcmbn_lightning.models.test_harness import every_model, trained
from tests.test_docs import blocks


class Recurrent(nn.Module):
    def __init__(self, labels, fault):
        super().__init__()
        self.fault, both = fault, fault == "bidirectional"
        self.gru, self.gate = nn.GRU(labels + 1, 8 // (1 + both), bidirectional=both), nn.Parameter(torch.zeros(8))

    def forward(self, times, labels, offsets):
        times = times.roll(-1) if self.fault == "next time" else times
        x = torch.cat([labels, times[:, None]], 1)
        states = torch.cat(
            [self.gru(own)[0] for own in x.tensor_split([] if self.fault == "no offsets" else offsets[1:-1].tolist())]
        )
        if self.fault == "blocks":
            blocks = (block for own in states.tensor_split(offsets[1:-1].tolist()) for block in own.split(4))
            return torch.cat([block.mean(0).expand_as(block) for block in blocks])
        if self.fault == "length":
            return states + torch.from_numpy(np.diff(offsets).repeat(np.diff(offsets)))[:, None] / 10
        return states + self.gate * states.roll(-1, 0) * (self.fault == "gated")


class Own(EventModel):
    def __init__(self, fault=""):
        super().__init__(0, 20)
        self.save_hyperparameters()

    def networks(self, labels):
        return Recurrent(labels, self.hparams.fault), MixtureHead(8, labels, 2)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


@pytest.mark.parametrize("fault", ["bidirectional", "next time", "no offsets", "blocks", "length", "gated"])
def test_a_model_that_reads_ahead_is_refused(fault):
    with pytest.raises(UserError, match="Own reads ahead"):
        tcmbn_lightning.fit(small_table(), model := Own(fault), max_epochs=1, verbose=False)
    assert (model.global_step == 0) == (fault != "gated")


def test_a_hook_that_makes_a_model_of_ours_read_ahead_is_refused():
    hook = LambdaCallback(
        on_fit_start=lambda _, model: model.encoder.register_forward_hook(lambda *own: own[2].roll(-1, 0))
    )
    with pytest.raises(UserError, match="TCMBN reads ahead"):
        tcmbn_lightning.fit(small_table(), TCMBN(), verbose=False, callbacks=hook)


def test_weights_that_the_class_cannot_take_name_the_cause():
    class Forgetful(Own):
        def __init__(self, width=2):
            EventModel.__init__(self, 0, 20)
            self.width = width

        def networks(self, labels):
            return Recurrent(labels, ""), MixtureHead(8, labels, self.width)

    tcmbn_lightning.fit(small_table(), Forgetful(3), 1, verbose=False).save("own.ckpt")
    with pytest.raises(UserError, match="save_hyperparameters"):
        tcmbn_lightning.load("own.ckpt")


@every_model
def test_no_model_of_ours_reads_ahead(make_model):
    model, data, _ = trained(make_model, small_table(), epochs=1)
    assert not any(reads_ahead(model, data.events, length) for length in (2, 5, 24))


def test_the_check_changes_nothing_in_a_sound_models_training():
    class Same(TCMBN):
        pass

    ours, theirs = (tcmbn_lightning.fit(small_table(), kind(components=2), 2, verbose=False) for kind in (TCMBN, Same))
    assert ours.scores == theirs.scores
    assert tcmbn_lightning.fit(small_table(), Own(), 1, verbose=False).scores["test/auc"] > 0.4


@pytest.mark.slow
def test_the_docs_model_fits_saves_and_loads_from_a_script(lightning, table, monkeypatch):
    model = blocks("docs/models.md", "python")[1]
    script = f"""{model}
import tcmbn_lightning
predictor = tcmbn_lightning.fit("events.csv", LastEvent(width=5), max_epochs=1, verbose=False)
predictor.save("own.ckpt")
assert tcmbn_lightning.load("own.ckpt").predict("events.csv").equals(predictor.predict("events.csv"))"""
    subprocess.run([sys.executable, "-c", script], check=True)
    monkeypatch.setattr(EventModel, "__subclasses__", list)
    with pytest.raises(UserError, match=r"needs the class __main__\.LastEvent"):
        tcmbn_lightning.load("own.ckpt")
    predict = "predict", "--ckpt_path=own.ckpt", "--output=next.csv"
    assert "Add --model MODULE.LastEvent" in lightning(*predict).err
    write_files({"my_models.py": model})
    monkeypatch.syspath_prepend(".")
    assert lightning(*predict, "--model=my_models.LastEvent").status == 0


def test_a_setting_that_no_checkpoint_can_hold_is_refused_before_training():
    with pytest.raises(UserError, match=r"would hold torch\.nn\.modules\.activation\.ReLU"):
        tcmbn_lightning.fit(small_table(), model := Own(nn.ReLU), verbose=False)
    assert model.global_step == 0


def test_the_encoders_inputs_get_the_gradients_of_the_torch_path():
    encoder, gradients = TransformerEncoder(5, 8, 4, 1, 1, 4, 4, 0.0), []
    given, weights = (torch.rand(6).cumsum(0), torch.rand(6, 5)), torch.rand(6, 8)
    for dtype in (torch.float32, torch.float64):
        inputs = [part.to(dtype, copy=True).requires_grad_() for part in given]
        gradients.append(torch.autograd.grad((encoder.to(dtype)(*inputs, np.array([0, 2, 6])) * weights).sum(), inputs))
    torch.testing.assert_close(*gradients, check_dtype=False, atol=1e-4, rtol=1e-3)


def test_a_changed_or_hooked_layer_of_the_encoder_runs():
    encoder, inputs = TransformerEncoder(5, 8, 4, 1, 1, 4, 4, 0.0), (torch.rand(6), torch.rand(6, 5), np.array([0, 6]))
    with encoder.blocks[0].feed_forward_norm.register_forward_hook(lambda _, __, output: 0 * output):
        assert not encoder(*inputs).any()
    encoder.blocks[0].feed_forward_norm = nn.Sigmoid()
    assert (encoder(*inputs) > 0).all()


@pytest.mark.parametrize("kind", [MixtureHead, TiltedHead])
def test_a_heads_own_forward_is_what_trains_and_scores(kind):
    class Shifted(kind):
        def forward(self, history):
            mixture = super().forward(history)
            return BernoulliMixture(mixture.log_weights, mixture.logits + 2)

    context, targets = torch.rand(9, 4), torch.rand(9, 3).round()
    head, history = Shifted(4, 3, 2), context if kind is MixtureHead else Encoded(context, torch.rand(9, 3))
    torch.testing.assert_close(
        head.loss(history, targets, GroupKnowledge(3, [], 0)), -head(history).log_prob(targets).sum()
    )
    with torch.no_grad():
        torch.testing.assert_close(head.score(history, targets)[1], head(history).mean)
    assert all(part.requires_grad for part in kind(4, 3, 2).score(history, targets))
