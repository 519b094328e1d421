"""The alignment is measured for every single-step method, and measuring it changes nothing."""

import pytest
import torch
from torch.nn import functional

from blacksmith.trainable.methods.base import Method
from blacksmith.trainable.methods.fgsm import Fgsm
from blacksmith.trainable.methods.registry import METHODS, is_built_in
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.training.alignment import AlignmentMeter
from tests.support import open_run, tiny

ASSETS = Assets()
MULTI_STEP = "natural pgd2 pgd10 pgd_at pgd_at_wa trades mart at_awp trades_awp".split()
SINGLE_STEP = [name for name in METHODS if is_built_in(METHODS[name]) and name not in MULTI_STEP]


def trainer_of(folder, **changes):
    return open_run(folder, tiny(**changes), ASSETS)._trainer


def expected_of_fgsm(trainer):
    """By plain autograd, on the first batch."""
    batch = trainer._batches.of_epoch(0)[0]

    def gradient_at(images):
        images = images.detach().requires_grad_()
        loss = functional.cross_entropy(trainer.network.train()(images), batch.labels)
        return torch.autograd.grad(loss, images)[0]

    start = gradient_at(batch.images)
    end = gradient_at((batch.images + 0.1 * start.sign()).clamp(0, 1))
    return float(functional.cosine_similarity(start.flatten(1), end.flatten(1), eps=1e-30).mean())


def with_the_clean_loss_first(self, batch):
    x, y = batch.images, batch.labels
    attacked = self.ascend(x, self.loss_gradient(x, y), 1.0, around=x)
    self.update(self.loss(self.forward(x), y) + self.loss(self.forward(attacked), y))


def with_plain_autograd(self, batch):
    change = torch.zeros_like(batch.images, requires_grad=True)
    loss = self.loss(self.forward(batch.images + change), batch.labels)
    signs = torch.autograd.grad(loss, change)[0].sign_()
    attacked = (batch.images + self.epsilon * signs).clamp(0, 1)
    self.update(self.loss(self.forward(attacked), batch.labels))


def with_another_gradient_between(self, batch):
    x, y = batch.images, batch.labels
    gradient = self.loss_gradient(x, y)
    nearby = self.random_start(x, 1.0).requires_grad_()
    self.gradient(self.loss(self.forward(nearby), y), nearby)
    self.update(self.loss(self.forward(self.ascend(x, gradient, 1.0, around=x)), y))


@pytest.mark.parametrize(
    "step",
    [Fgsm.step, with_the_clean_loss_first, with_plain_autograd, with_another_gradient_between],
)
def test_it_is_the_cosine_of_the_two_gradients_however_the_step_is_written(
    tmp_path, monkeypatch, step
):
    monkeypatch.setattr(Fgsm, "step", step)
    trainer = trainer_of(tmp_path, method="fgsm_at", batch_size=96)
    expected = expected_of_fgsm(trainer)
    assert 0.05 < expected < 0.95
    assert trainer.train_epoch(0)["alignment"] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("method", SINGLE_STEP)
def test_recording_changes_no_weight_and_adds_no_pass(tmp_path, monkeypatch, method):
    settings = {"method": method, "data": {"train_size": 32}, "batch_size": 8}
    if method.startswith("blacksmith"):
        settings["model"] = "small_vit"
    recording = trainer_of(tmp_path / "recording", **settings)
    rows = [recording.train_epoch(epoch) for epoch in range(2)]
    monkeypatch.setattr(Method, "single_step", False)
    plain = trainer_of(tmp_path / "plain", **settings)
    plain_rows = [plain.train_epoch(epoch) for epoch in range(2)]
    assert -1 <= rows[1]["alignment"] <= 1
    assert "alignment" not in plain_rows[1]
    for key in ("train_loss", "forward_passes", "backward_passes"):
        assert rows[1][key] == plain_rows[1][key]
    torch.testing.assert_close(recording.state(), plain.state(), rtol=0, atol=0)


@pytest.mark.parametrize("method", sorted(MULTI_STEP))
def test_other_methods_have_none(tmp_path, method):
    assert "alignment" not in trainer_of(tmp_path, method=method).train_epoch(0)


def test_tiny_gradients_count_and_zero_ones_do_not():
    meter = AlignmentMeter()
    clean = torch.zeros(3, 1, 1, 2)
    meter.start_step(clean)
    start = torch.tensor([[1e-30, 0], [3, 4], [0, 0]]).view_as(clean)
    end = torch.tensor([[1e-30, 0], [0, 2], [1, 1]]).view_as(clean)
    meter.watch(clean.clone().requires_grad_(), may_be_trained_on=False).backward(start)
    meter.measure(end)
    assert float(meter.reading) == pytest.approx((1 + 0.8) / 2)
