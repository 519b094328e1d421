"""How many of torch's operators the host calls for one batch, eagerly and in a replay."""

from contextlib import ExitStack
from unittest import mock

from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.timing import Scale, show
from benchmarks.training import trainer_of
from blacksmith.trainable.run.trainer import Trainer
from blacksmith.trainable.runtime.graphs import GRAPHS, eager_because
from tests.stand_in.graphs import RecordedGraphs

_BATCHES = 12
_COUNTED = (8, 9, 10)  # by then, both of Blacksmith's graphs have passed their checks


class _Counter(TorchDispatchMode):
    calls = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls += 1
        return operator(*args, **(kwargs or {}))


def host_calls(scale: Scale) -> None:
    where = "the GPU" if scale.on_gpu else "the stand-in for graphs, at a batch of 2"
    print(f"The host's operator calls from one batch to the next, views included, on {where}")
    for model, method in (("resnet", "n_fgsm"), ("vit_base", "blacksmith")):
        eager, replayed = calls_in_a_step(model, method, scale)
        show(f"{model}, {method}", f"{replayed} and the graph's launch, against {eager} eagerly")


def calls_in_a_step(model: str, method: str, scale: Scale) -> tuple[int, int]:
    """The most calls in an eager step, and in a replayed one."""
    sizes = {"batches": _BATCHES, "batch_size": 128 if scale.on_gpu else 2}
    with mock.patch.dict(GRAPHS, cpu=RecordedGraphs):
        trainer = trainer_of(model, method, scale.hardware.precision, scale, **sizes)
        with eager_because("its calls are counted"):
            eager = _most_calls(trainer)
        return eager, _most_calls(trainer)


def _most_calls(trainer: Trainer) -> int:
    counters, counting = [], ExitStack()

    def train_on(batches, number, *arguments):
        counting.close()
        if number in _COUNTED:
            counters.append(counting.enter_context(_Counter()))
        Trainer._train_on(trainer, batches, number, *arguments)

    with mock.patch.object(trainer, "_train_on", train_on):
        trainer.train_epoch(0)
    return max(counter.calls for counter in counters)
