"""Attacks whose passes are replayed as graphs."""

import numpy as np
import pytest
import torch

import blacksmith
from blacksmith.trainable.attacks.attacked_model import under_attack
from blacksmith.trainable.attacks.cascade import short_cascade
from blacksmith.trainable.attacks.pgd import PgdSteps, pgd, pgd_points
from blacksmith.trainable.attacks.square import Square
from blacksmith.trainable.attacks.survivors import Survivors
from blacksmith.trainable.attacks.target import Target
from blacksmith.trainable.data.batches import as_tensors
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.runtime.graphs import GRAPHS, eager_because
from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.runtime.randomness import HostDraws, generator
from blacksmith.trainable.threat import Linf
from tests.support import finish, open_run, tiny

ASSETS = Assets()


@pytest.fixture(scope="module")
def run_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    finish(open_run(folder, tiny(epochs=6, data={"test_size": 64}), ASSETS))
    return folder


def attacked_by(attack, model, device, precision="fp32"):
    """The attack's result, and the graphs that served it."""
    hardware = Hardware.pick(precision, device)
    test = ASSETS.source(ASSETS.parse(tiny()).data).test.take(slice(64))
    images, labels = as_tensors(test, hardware.device)
    with under_attack(hardware.place(model), hardware) as attacked:
        target = Target(attacked, images, labels, Linf(0.1), HostDraws(generator(0)), 32)
        return attack(target), attacked.replays


def by_pgd(target):
    return pgd(target, target.correct(), PgdSteps(12, 0.005, restarts=2))


def by_square(target):
    survivors = Survivors(target)
    Square(survivors).search(survivors.rows, 30)
    return survivors.standing


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("attack", [by_pgd, short_cascade, by_square])
def test_replayed_passes_break_the_same_images(graph_device, run_folder, attack, precision):
    model = blacksmith.load_model(run_folder)
    with eager_because("this is the reference"):
        expected, _ = attacked_by(attack, model, graph_device, precision)
    robust, replays = attacked_by(attack, model, graph_device, precision)
    assert 0 < expected.sum() < len(expected)
    assert (robust != expected).sum() <= (1 if graph_device == "cuda" else 0)
    assert replays.eager_because is None
    assert replays.replayed > 5


class Drifting(torch.nn.Module):
    def __init__(self, model, how):
        super().__init__()
        self.model, self.how = model, how
        self.calls = 0

    def forward(self, images):
        if self.how == "counts":
            self.calls += 1
        elif self.how == "reads":
            images = images * (images.max().item() > 0)
        else:
            images = images + 1e-3 * np.random.rand()
        return self.model(images)


@pytest.mark.parametrize(
    ("how", "cause"),
    [("counts", "changes the model"), ("reads", "waits"), ("draws", "host's random numbers")],
)
def test_a_model_that_a_graph_would_get_wrong_is_attacked_eagerly(
    graph_device, run_folder, how, cause
):
    model = Drifting(blacksmith.load_model(run_folder), how)
    _, replays = attacked_by(lambda target: pgd_points(target, 10), model, graph_device)
    assert cause in replays.eager_because
    assert replays.replayed == 0


def test_a_graph_that_gives_other_values_is_dropped(graph_device, run_folder, monkeypatch):
    graphs = GRAPHS[graph_device]
    capture = graphs.capture
    model = blacksmith.load_model(run_folder)
    expected, _ = attacked_by(by_pgd, model, graph_device)

    def stuck(self, work):
        graph = capture(self, work)
        graph.replay()
        return graph._replace(replay=lambda: graph.result[0].mul_(2))

    monkeypatch.setattr(graphs, "capture", stuck)
    robust, replays = attacked_by(by_pgd, model, graph_device)
    assert (replays.eager_because, replays.replayed) == ("its graph gives other values", 0)
    assert (robust != expected).sum() <= (1 if graph_device == "cuda" else 0)
