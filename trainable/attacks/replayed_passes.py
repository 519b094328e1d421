"""Replays an attack's passes through the model as graphs, with one for each kind and size."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor, nn

from blacksmith.trainable.attacks.pass_sizes import Pass
from blacksmith.trainable.runtime.gpu import is_out_of_memory
from blacksmith.trainable.runtime.graphs import (
    CHECKS,
    TOLERANCE,
    CannotReplay,
    Graph,
    Graphs,
    distance,
)
from blacksmith.trainable.runtime.randomness import global_generator
from blacksmith.trainable.user_code.python_state import PythonState

_CAPTURED_AT_USE = 4  # a rarer pass would not repay its capture


@dataclass
class _Captured:
    inputs: list[Tensor]
    graph: Graph
    checks_left: int = CHECKS

    def __call__(self, rows: Sequence[Tensor]) -> tuple[Tensor, ...]:
        for own, given in zip(self.inputs, rows, strict=True):
            own.copy_(given.detach())
        self.graph.replay()
        return tuple(result.clone() for result in self.graph.result)


class ReplayedPasses:
    """The graphs of models whose weights stay as they are. Each is checked on later passes."""

    def __init__(self, graphs: Graphs, models: Sequence[nn.Module]) -> None:
        self._graphs = graphs
        self._models = models
        self._uses: Counter[Hashable] = Counter()
        self._captured: dict[Hashable, _Captured] = {}
        self.replayed = 0  # passes
        self.eager_because: str | None = None

    def run(self, kind: Hashable, compute: Pass, *rows: Tensor) -> tuple[Tensor, ...]:
        """Return what `compute(*rows)` gives. Passes of one kind must compute the same."""
        key = kind, *((tensor.shape, tensor.stride(), tensor.dtype) for tensor in rows)
        captured = self._captured.get(key)
        self._uses[key] += 1
        try:
            if captured is not None and not captured.checks_left:
                self.replayed += 1
                return captured(rows)
            if self.eager_because or self._uses[key] < _CAPTURED_AT_USE:
                return compute(*rows)
            return self._run_eagerly(key, compute, rows, captured)
        except RuntimeError as error:
            if not (self._captured and is_out_of_memory(error)):
                raise
            del captured
            self._give_up(error)
        return compute(*rows)

    def close(self) -> None:
        """Drop the graphs, and give their memory back."""
        self._captured.clear()
        self._graphs.release()

    def _run_eagerly(
        self, key: Hashable, compute: Pass, rows: Sequence[Tensor], captured: _Captured | None
    ) -> tuple[Tensor, ...]:
        """Take a pass eagerly, and then check its graph by it, or else capture one."""
        before = None if captured else self._state()
        results, has_waited = self._graphs.warm_up(partial(compute, *rows))
        try:
            if has_waited:
                raise CannotReplay("it waits for the device")
            if captured is not None:
                _refuse_other_results(captured(rows), results)
                captured.checks_left -= 1
            elif before is not None:
                self._state().refuse_change_from(before)
                inputs = [tensor.detach().clone() for tensor in rows]
                graph = self._graphs.capture(partial(compute, *inputs))
                self._captured[key] = _Captured(inputs, graph)
        except Exception as error:  # a user's model may raise anything
            self._give_up(error)
        return results

    def _state(self) -> PythonState:
        device = self._graphs.device
        draws = global_generator(device).get_state().numpy()
        return PythonState({"the model": self._models, "the random numbers": draws}, device)

    def _give_up(self, error: Exception) -> None:
        self.eager_because = self._graphs.cause_of(error)
        self.close()


def _refuse_other_results(replayed: Sequence[Tensor], eager: Sequence[Tensor]) -> None:
    for found, right in zip(replayed, eager, strict=True):
        if distance([found], [right]) > TOLERANCE * distance([right], [right.new_zeros(())]):
            raise CannotReplay("its graph gives other values")
