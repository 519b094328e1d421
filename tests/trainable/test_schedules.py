import pytest
import torch

from blacksmith.trainable.training.average import automatic_decay
from blacksmith.trainable.training.optimizers import SGD, AdamW
from blacksmith.trainable.training.schedules import (
    Clock,
    Cosine,
    Cyclic,
    Multistep,
    OneCycle,
    Trapezoid,
)


def rates(schedule, epoch, epochs, peak=0.1, batch=0, batches=1):
    in_force = SGD(lr=peak).in_force(schedule.at(Clock(epoch, epochs, batch, batches)))
    return in_force["lr"], in_force["momentum"]


@pytest.mark.parametrize(
    ("epoch", "expected"),
    [
        (0, (0.004, 0.95)),
        (1, (0.00428138, 0.949707)),
        (15, (0.0545987, 0.897293)),
        (29, (0.1, 0.85)),
        (65, (0.047757, 0.902243)),
        (98, (5.07465e-5, 0.949950)),
        (99, (4e-7, 0.95)),
    ],
)
def test_one_cycle_has_the_benchmark_s_values(epoch, expected):
    assert rates(OneCycle(name="one_cycle"), epoch, 100) == pytest.approx(expected, rel=2e-6)


def test_free_training_s_stretched_cycle_never_anneals():
    stretched = OneCycle(name="one_cycle", stretch=4)
    assert rates(stretched, 49, 50) == pytest.approx((0.0933546, 0.856922), rel=2e-6)


def test_a_short_one_cycle_steps_per_batch_as_pytorch_does():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1, 0.9)
    theirs = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=20)
    for step in range(19):
        group = optimizer.param_groups[0]
        ours = rates(OneCycle(name="one_cycle"), step // 10, 2, batch=step % 10, batches=10)
        assert ours == pytest.approx((group["lr"], group["momentum"]))
        optimizer.step()
        theirs.step()


@pytest.mark.parametrize(
    ("schedule", "epoch", "expected"),
    [
        (Cyclic(), 0, (0, 0.9)),
        (Cyclic(), 30, (1, 0.8)),
        (Cyclic(), 45, (0.5, 0.85)),
        (Trapezoid(), 5, (0.5, 0.9 - 0.1 / 3)),
        (Trapezoid(), 15, (1, 0.8)),
        (Trapezoid(), 45, (0.5, 0.9 - 0.1 / 3)),
        (Multistep(name="multistep"), 49, (1, 0.9)),
        (Multistep(name="multistep"), 50, (0.1, 0.9)),
        (Multistep(name="multistep"), 56, (0.01, 0.9)),
        (Cosine(name="cosine"), 30, (0.5, 0.9)),
        (Cosine(name="cosine", warmup=0.5), 15, (0.5, 0.9)),
    ],
)
def test_schedules_over_sixty_epochs(schedule, epoch, expected):
    assert rates(schedule, epoch, 60, peak=1) == pytest.approx(expected)


def test_momentum_is_cycled_for_sgd_only():
    assert AdamW(lr=1).in_force(Cyclic().at(Clock(1, 2, 0, 1))) == {"lr": 1}


@pytest.mark.parametrize(
    ("epochs", "batches", "decay"),
    [(100, 383, 0.9995), (100, 766, 0.9995), (10, 383, 0.995), (1, 3, 0)],
)
def test_automatic_decay(epochs, batches, decay):
    assert automatic_decay(epochs, batches) == pytest.approx(decay)
