"""Trains an epoch's steps as graphs, with one for each path that the step's Python takes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from blacksmith.trainable.methods.base import Method
from blacksmith.trainable.run.step_state import Homes, Snapshot, python_state
from blacksmith.trainable.runtime.graphs import CHECKS, TOLERANCE, CannotReplay, Graph, Graphs
from blacksmith.trainable.runtime.host_numbers import Moment, Trace

Step = Callable[[int], Tensor | None]  # trains on the batch of that number, and gives its alignment
_MOST_PATHS = 12  # in an epoch; each costs a few eager steps


@dataclass
class _Path:
    """A graph, and the steps that it stands for."""

    kind: str
    trace: Trace
    graph: Graph
    passes: tuple[float, float]  # forward and backward
    checks_left: int = CHECKS


class _Outcome(NamedTuple):
    """What a replay left, before it was undone."""

    state: Snapshot
    alignment: Tensor | None


class Replayer:
    """Takes the steps of one epoch, so that the graphs may freeze whatever an epoch fixes.

    A path's first step is eager, and is then captured. Its next few are replayed, undone, and
    taken eagerly. Only if both ways agree are the rest replayed. After any doubt, the epoch's
    other steps are eager. So each batch is trained on once, whatever goes wrong.
    """

    def __init__(self, graphs: Graphs, method: Method) -> None:
        self._graphs = graphs
        self._method = method
        self._engine = method.engine
        self._homes = Homes()
        self._paths: list[_Path] = []
        self.replayed = 0  # batches
        self.eager_because: str | None = None

    def take(self, kind: str, step: Step, number: int) -> Tensor | None:
        """Train on a batch. `kind` tells apart the steps that the trainer chooses between."""
        engine = self._engine
        is_short = (number + 1) * engine.settings.batch_size > engine.samples
        if is_short:
            self.close()
        # The first batch makes the optimisers' state, and whatever else a method sets up in it.
        if number == 0 or is_short or self.eager_because:
            return step(number)
        moment = Moment(number, engine.randomness.coins_from_here())
        path = next((p for p in self._paths if p.kind == kind and p.trace.fits(moment)), None)
        if path is not None and not path.checks_left:
            self.replayed += 1
            return self._replay(path, moment)
        with engine.memory.paused():  # the copies are no part of what training takes
            return self._take_eagerly(kind, step, moment, path)

    def close(self) -> None:
        """Drop the graphs, and give their memory back."""
        self._paths.clear()
        self._graphs.release()

    def _replay(self, path: _Path, moment: Moment) -> Tensor | None:
        path.trace.send(moment)
        path.graph.replay()
        self._engine.randomness.coins_drawn += path.trace.coins
        self._engine.forward_passes += path.passes[0]
        self._engine.backward_passes += path.passes[1]
        return path.graph.result

    def _take_eagerly(
        self, kind: str, step: Step, moment: Moment, path: _Path | None
    ) -> Tensor | None:
        """Take a step eagerly, and then check the path's graph by it, or else capture one."""
        start = replayed = None
        try:
            start = Snapshot(self._method, python_state(self._method))
            if path is not None:
                replayed = self._replay_and_undo(path, moment, start)
            with self._homes.left():
                alignment, has_waited = self._graphs.warm_up(partial(step, moment.number))
        except Exception as error:  # memory may run out beside the graphs and the copies
            if start is not None:
                start.restore()
                if python_state(self._method).change_from(start.python):
                    raise  # the step cannot be taken again
            self._give_up(error)
        if start is None or self.eager_because:
            del start, replayed, path
            return step(moment.number)
        try:
            if has_waited:
                raise CannotReplay("it waits for the device")
            if self._homes.adopt_rebound(start.python):
                self.close()  # those graphs read where the buffers were
                return alignment
            python_state(self._method).refuse_change_from(start.python)
            if path is None or replayed is None:
                self._capture(kind, step, moment)
            else:
                replayed.state.refuse_other_end(start)
                _refuse_other_alignment(replayed.alignment, alignment)
                path.checks_left -= 1
        except Exception as error:  # a user's method may raise anything
            self._give_up(error)
        return alignment

    def _replay_and_undo(self, path: _Path, moment: Moment, start: Snapshot) -> _Outcome:
        alignment = self._replay(path, moment)
        kept = None if alignment is None else alignment.clone()
        outcome = _Outcome(Snapshot(self._method, start.python), kept)
        start.restore()
        return outcome

    def _capture(self, kind: str, step: Step, moment: Moment) -> None:
        if len(self._paths) == _MOST_PATHS:
            raise CannotReplay(f"its Python takes more than {_MOST_PATHS} paths")
        engine = self._engine
        trace = Trace(moment, engine.hardware.device)
        python = python_state(self._method)
        passes = engine.forward_passes, engine.backward_passes

        def traced_step() -> Tensor | None:
            alignment = step(trace.number())
            self._homes.settle()
            return alignment

        try:
            engine.forward_passes = engine.backward_passes = 0.0
            with engine.randomness.coins_from(trace.coin):
                graph = self._graphs.capture(traced_step, [engine.randomness.on_device])
            python_state(self._method).refuse_change_from(python)
            own_passes = engine.forward_passes, engine.backward_passes
            self._paths.append(_Path(kind, trace, graph, own_passes))
        finally:
            engine.forward_passes, engine.backward_passes = passes
            python.bind_again()

    def _give_up(self, error: Exception) -> None:
        self.eager_because = self._graphs.cause_of(error)
        self._engine.loss_scale.abandon_step()
        self.close()


def _refuse_other_alignment(replayed: Tensor | None, eager: Tensor | None) -> None:
    if replayed is None or eager is None:
        is_same = replayed is eager
    else:
        is_same = torch.allclose(replayed, eager, atol=TOLERANCE, equal_nan=True)
    if not is_same:
        raise CannotReplay("its graph gives another alignment")
