"""The Python interface of blacksmith-sweeps. Each name is imported on its first use."""

from importlib import import_module
from typing import TYPE_CHECKING

_MODULES = {
    "Results": "analysis.reading.loading",
    "load": "analysis.reading.loading",
    "plot": "analysis.reporting",
    "report": "analysis.reporting",
    "save_plots": "analysis.reporting",
    "summarize": "analysis.reporting",
    "InputError": "common.errors",
    "evaluate": "sweeps.commands.evaluate",
    "replay": "sweeps.commands.replay",
    "run": "sweeps.commands.run",
    "status": "sweeps.commands.status",
    "train": "sweeps.commands.train",
    "trust": "sweeps.commands.trusting",
    "ray_session": "sweeps.execution.ray_session",
    "open_sweep": "sweeps.launch.opening",
    "AshaScheduler": "sweeps.tune.scheduler",
    "SweepSearcher": "sweeps.tune.searcher",
    "Batch": "trainable.data.batches",
    "attack": "trainable.evaluation.in_memory",
    "evaluate_model": "trainable.evaluation.in_memory",
    "register_attack": "trainable.evaluation.own_attacks",
    "load_test_data": "trainable.evaluation.stored_data",
    "export": "trainable.exporting",
    "Method": "trainable.methods.base",
    "MethodSettings": "trainable.methods.base",
    "register_method": "trainable.methods.registry",
    "register_model": "trainable.models.own",
    "load_model": "trainable.models.saved",
    "AdversarialTrainable": "trainable.tune",
}

if TYPE_CHECKING:
    from blacksmith.analysis.reading.loading import Results as Results
    from blacksmith.analysis.reading.loading import load as load
    from blacksmith.analysis.reporting import plot as plot
    from blacksmith.analysis.reporting import report as report
    from blacksmith.analysis.reporting import save_plots as save_plots
    from blacksmith.analysis.reporting import summarize as summarize
    from blacksmith.common.errors import InputError as InputError
    from blacksmith.sweeps.commands.evaluate import evaluate as evaluate
    from blacksmith.sweeps.commands.replay import replay as replay
    from blacksmith.sweeps.commands.run import run as run
    from blacksmith.sweeps.commands.status import status as status
    from blacksmith.sweeps.commands.train import train as train
    from blacksmith.sweeps.commands.trusting import trust as trust
    from blacksmith.sweeps.execution.ray_session import ray_session as ray_session
    from blacksmith.sweeps.launch.opening import open_sweep as open_sweep
    from blacksmith.sweeps.tune.scheduler import AshaScheduler as AshaScheduler
    from blacksmith.sweeps.tune.searcher import SweepSearcher as SweepSearcher
    from blacksmith.trainable.data.batches import Batch as Batch
    from blacksmith.trainable.evaluation.in_memory import attack as attack
    from blacksmith.trainable.evaluation.in_memory import evaluate_model as evaluate_model
    from blacksmith.trainable.evaluation.own_attacks import register_attack as register_attack
    from blacksmith.trainable.evaluation.stored_data import load_test_data as load_test_data
    from blacksmith.trainable.exporting import export as export
    from blacksmith.trainable.methods.base import Method as Method
    from blacksmith.trainable.methods.base import MethodSettings as MethodSettings
    from blacksmith.trainable.methods.registry import register_method as register_method
    from blacksmith.trainable.models.own import register_model as register_model
    from blacksmith.trainable.models.saved import load_model as load_model
    from blacksmith.trainable.tune import AdversarialTrainable as AdversarialTrainable
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
