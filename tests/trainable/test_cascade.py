"""The cascade and its audit, against answers that are known exactly."""

import csv
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from scipy.stats import hypergeom
from torch import nn

from blacksmith import InputError, evaluate_model
from blacksmith.trainable.attacks.attacked_model import under_attack
from blacksmith.trainable.attacks.cascade import cascade
from blacksmith.trainable.attacks.target import Target
from blacksmith.trainable.evaluation.audit import most_breakable
from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.runtime.randomness import CPU, HostDraws, generator
from blacksmith.trainable.threat import Linf

EPSILON = 0.05


class Linear(nn.Module):
    """Its robust images follow from a formula. `hide` spoils its gradients, and no decision."""

    def __init__(self, classes, hide=None):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(classes, 36, generator=generator(classes)))
        self.hide = hide
        self.seen = []

    def forward(self, images):
        self.seen.append(images.detach())
        logits = (images.flatten(1) - 0.5) @ self.weight.T
        match self.hide:
            case "saturated":
                return 1e4 * logits
            case "softmax":
                return (3 * logits).softmax(1)
            case "reversed":
                return 2 * logits.detach() - logits
            case "detached":
                return logits.detach()
        return logits

    def problem(self, count, epsilon=EPSILON):
        """Images clear of 0 and 1, the model's own labels, and which of them are robust."""
        images = 0.1 + 0.8 * torch.rand(count, 1, 6, 6, generator=generator(count))
        weight = self.weight.detach()
        logits = (images.flatten(1) - 0.5) @ weight.T
        labels = logits.argmax(1)
        leads = logits.amax(1, keepdim=True) - logits
        reach = epsilon * (weight[labels, None] - weight).abs().sum(2)
        return images, labels, (leads >= reach).all(1)


@pytest.mark.parametrize(("classes", "epsilon"), [(2, 0.05), (3, 0.03), (10, 0.02), (1000, 0.01)])
def test_it_finds_the_exact_answer_for_a_linear_model(classes, epsilon):
    model = Linear(classes)
    images, labels, truth = model.problem(80, epsilon)
    found = evaluate_model(model, images, labels, epsilon)
    assert 10 < truth.sum() < 70
    assert found.robust["cascade"].tolist() == truth.tolist()
    assert found.accuracy["cascade"] == truth.sum().item() / 80
    assert found.masking == []
    assert 100 < found.details["cascade_passes"] / truth.sum() < 9700 / 20


@pytest.mark.parametrize(
    ("hide", "sign"),
    [
        ("saturated", "PGD far above cascade"),
        ("reversed", "black-box beats white-box"),
        ("detached", "zero input gradients"),
        ("softmax", None),
    ],
)
def test_hidden_gradients_hardly_help_and_are_flagged(hide, sign):
    model = Linear(4, hide)
    images, labels, truth = model.problem(60, 0.03)
    found = evaluate_model(model, images, labels, 0.03)
    assert found.robust["cascade"][truth].all()
    # Square is a random search, which can miss an image that breaks only in one corner.
    assert found.robust["cascade"][~truth].sum() <= (1 if hide in ("reversed", "detached") else 0)
    assert sign in found.masking if sign else not found.masking


def test_every_point_is_in_the_ball_every_pass_is_counted_and_none_is_too_large():
    model = Linear(3, "reversed")
    image = torch.rand(1, 1, 6, 6, generator=generator(0)).mul(3).sub(1).clamp(0, 1)
    images = image.expand(20, -1, -1, -1)
    labels = model(images).argmax(1)
    model.seen.clear()
    backward = []

    def count_backward(_, given, output):
        if output.requires_grad:
            backward.append(len(output))

    model.register_forward_hook(count_backward)
    with under_attack(model, Hardware(CPU, "fp32")) as attacked:
        cascade(Target(attacked, images, labels, Linf(0.001), HostDraws(generator(0)), 8))
    points = torch.cat(model.seen)
    assert (points - image).abs().max() == pytest.approx(0.001, rel=1e-3)
    assert (points.min(), points.max()) == (0, 1)
    assert max(map(len, model.seen)) == 8
    assert attacked.passes == len(points) + sum(backward)


def test_it_breaks_no_proved_image_and_nearly_all_others(shared):
    network = nn.Sequential(
        nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU(),
        nn.Flatten(), nn.Linear(1568, 100), nn.ReLU(), nn.Linear(100, 10),
    )  # fmt: skip
    network.load_state_dict(load_file(shared / "reference/exact/wk17a.safetensors"))
    mnist = np.load(shared / "data/mnist/mnist.npz")
    with (shared / "reference/exact/verdicts.csv").open() as file:
        is_proved = torch.tensor([row["verdict"] == "robust" for row in csv.DictReader(file)])
    images, labels = mnist["x_test"][:500, None] / 255, mnist["y_test"][:500]
    robust = evaluate_model(network, images, labels, 0.1).robust["cascade"]
    assert robust[is_proved].sum() == 476
    assert robust[~is_proved].sum() <= 1


@given(st.integers(1, 300), st.data())
def test_the_audit_s_bound_is_the_exact_one(survivors, data):
    audited = data.draw(st.integers(1, survivors))
    broken = data.draw(st.integers(0, audited))
    bound = most_breakable(survivors, audited, broken)
    assert broken <= bound <= survivors - (audited - broken)
    assert hypergeom.cdf(broken, survivors, bound, audited) > 0.05 - 1e-9
    assert bound == survivors or hypergeom.cdf(broken, survivors, bound + 1, audited) < 0.05 + 1e-9


def test_a_clean_audit_of_many_survivors_follows_the_rule_of_three():
    assert most_breakable(10_000, 100, 0) == pytest.approx(10_000 * -math.log(0.05) / 100, rel=0.03)


def test_the_module_is_attacked_in_eval_mode_and_left_as_it_was():
    linear = Linear(3)
    model = nn.Sequential(nn.Dropout(0.5), linear).train()
    images, labels, truth = linear.problem(20)
    found = evaluate_model(model, images, labels, "0.05", ["fgsm", "cascade"])
    assert found.robust["cascade"].tolist() == truth.tolist()
    assert set(found.accuracy) == {"clean", "fgsm", "cascade", "worst_case"}
    assert model[0].training
    assert linear.weight.requires_grad
    assert linear.weight.grad is None


class Changed(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.change, self.linear = change, Linear(3)

    def forward(self, images):
        return self.change(self.linear(images))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": torch.full((20, 1, 6, 6), 255.0)}, r"must be in \[0, 1\]"),
        ({"images": torch.ones(20, 1, 6, 6, dtype=torch.uint8)}, "expected floats"),
        ({"images": torch.ones(20, 6, 6)}, "N×C×H×W"),
        ({"images": torch.ones(20, 3, 6, 6)}, "fails on images of 20×3×6×6"),
        ({"labels": torch.arange(20)}, "gives 3 logits"),
        ({"labels": torch.zeros(19, dtype=int)}, "each of 20 images"),
        ({"epsilon": 8}, "epsilon"),
        ({"attacks": [{"name": "pgd10", "audit": 5}]}, "only cascade"),
        ({"model": Changed(lambda logits: (logits,))}, "gives a tuple"),
        ({"model": Changed(lambda logits: logits[:, :1])}, "2 classes or more"),
        ({"model": Changed(lambda logits: logits + torch.randn_like(logits))}, "from call to call"),
        ({"model": Changed(lambda logits: logits - logits.mean(0))}, "rest of the batch"),
    ],
)
def test_bad_input_is_refused_with_its_cause(changes, message):
    model = Linear(3)
    images, labels, _ = model.problem(20)
    arguments = {"model": model, "images": images, "labels": labels, "epsilon": EPSILON}
    with pytest.raises(InputError, match=message):
        evaluate_model(**arguments | changes)
