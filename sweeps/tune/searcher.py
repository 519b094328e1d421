"""A sweep as a Ray Tune Searcher: a grid's runs, or a search's."""

import sys
from pathlib import Path
from typing import Any

from ray import cloudpickle, tune
from ray.tune.search import Searcher

from blacksmith.common.errors import InputError, StorageFull
from blacksmith.common.storage.record import Cause
from blacksmith.sweeps.launch.opening import OpenSweep
from blacksmith.sweeps.launch.state import QueuedRun
from blacksmith.sweeps.tune.copying import send_cached_images_by_name
from blacksmith.trainable.messages import RunEnding, RunOrder
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.tune import AdversarialTrainable, SweepContext


class SweepSearcher(Searcher):
    """Suggests the runs that an open sweep still needs, each as its whole settings.

    In a search, each seed of a candidate is a trial of its own, and so is each fresh seed of the
    winner and the defaults. A trial that any scheduler stops is stored as pruned, and one whose
    worker dies is suggested again.
    Give the Tuner `searcher.trainable()` and `num_samples=-1`.
    """

    def __init__(self, sweep: OpenSweep) -> None:
        super().__init__()
        self._sweep = sweep
        self._run_ids: dict[str, str] = {}  # by trial
        self._most_at_once: int | None = None
        # Tune swallows what is raised as a trial ends, so the next suggestion raises it.
        self._fatal: Exception | None = None

    def trainable(self, device: str = "auto") -> type[AdversarialTrainable]:
        """Return `AdversarialTrainable`, set to train in the sweep's folder on shared data."""
        plan = self._sweep.plan
        make_shippable(plan.assets)
        context = SweepContext(
            plan.assets, self._sweep.state.launch, device, plan.sweep.resources.stall_minutes
        )
        return tune.with_parameters(AdversarialTrainable, sweep=context)

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if self._fatal is not None:
            raise self._fatal
        state = self._sweep.state
        if self._most_at_once is not None and len(state.running) >= self._most_at_once:
            return None
        run = self._sweep.queue.next_run()
        if run is None:
            return Searcher.FINISHED if self._sweep.queue.is_done() else None
        state.start(run)
        self._run_ids[trial_id] = run.id
        return self._order_for(run).as_config()

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._sweep.queue.note_epoch(self._run_ids[trial_id], result)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        run_id = self._run_ids.pop(trial_id, None)
        if run_id is None:
            return
        try:
            self._end(run_id, result or {}, has_died=error)
        except Exception as fatal:
            self._fatal = self._fatal or fatal

    def set_search_properties(self, *_: object, **__: object) -> bool:
        # The sweep file has the space and the objectives, so the Tuner's are not used.
        return True

    def set_max_concurrency(self, max_concurrent: int) -> bool:
        self._most_at_once = max_concurrent
        return True

    def save(self, checkpoint_path: str) -> None:
        # The sweep's folder is the record, so Tune's snapshot of this object stays empty.
        Path(checkpoint_path).touch()

    def restore(self, checkpoint_path: str) -> None:
        raise InputError("a sweep is not restored by Tune. Open it again, and fit a new Tuner")

    def __getstate__(self) -> dict[str, Any]:
        # A Tuner pickles its parts, and an open sweep cannot be.
        return vars(self) | {"_sweep": None, "_fatal": None}

    def _order_for(self, run: QueuedRun) -> RunOrder:
        is_tested = run.entry.role != "search"  # the test split never steers a search
        return RunOrder(
            run.spec.settings.model_dump(mode="json"),
            run.id,
            evaluate=self._sweep.plan.sweep.tests if is_tested else None,
            score=run.goal.score if run.goal and run.goal.objective == "robust" else "pgd",
            eager_because=self._sweep.state.eager_because.get(run.id),
        )

    def _end(self, run_id: str, result: dict[str, Any], has_died: bool) -> None:
        state = self._sweep.state
        self._sweep.queue.note_time(run_id, result)
        if has_died:
            state.lose_worker(run_id)
        elif ending := RunEnding.of(result):
            match ending.cause:
                case Cause.STORAGE_FULL:
                    raise StorageFull(ending.error)
                case Cause.STORAGE_LOST:
                    state.lose_storage(run_id, ending.error)
                case Cause.ASKED:
                    state.halt(run_id)
                case _:
                    state.end(run_id, ending.error)
        elif not result:  # Tune has ended the experiment before the run began
            del state.running[run_id]
        elif not state.folder(run_id).record().history:
            raise InputError(
                "this trial did not train in the sweep's folder. Give the Tuner "
                "`searcher.trainable()` in place of `AdversarialTrainable`"
            )
        else:
            state.end(run_id)


class LaunchSearcher(SweepSearcher):
    """The searcher for a Tuner whose only scheduler is the sweep's own ASHA.

    Workers are told when it may stop their run, and write all other checkpoints in the background.
    """

    def _order_for(self, run: QueuedRun) -> RunOrder:
        stops = run.rungs.stop_epochs(run.id, run.spec.settings.epochs) if run.rungs else []
        return super()._order_for(run)._replace(stop_epochs=stops)


def make_shippable(assets: Assets) -> None:
    """Have Ray send the user's own modules by value, since workers may be unable to import them."""
    send_cached_images_by_name()
    for module in assets.code.program_modules:
        if module != "__main__" and module in sys.modules:
            cloudpickle.register_pickle_by_value(sys.modules[module])
