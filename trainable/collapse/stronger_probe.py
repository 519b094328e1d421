"""The whole cascade on the probe's images, for the decisions that end or redirect a run."""

from collections.abc import Callable

from trainable.collapse.probe import Probe
from trainable.models.network import Network
from trainable.storage.record import Record, Weights


class StrongerProbe:
    """Attacks a run's weights on demand. Each figure is measured once, and kept in the record."""

    def __init__(
        self, probe: Probe, record: Record, network_with: Callable[[Weights], Network]
    ) -> None:
        self._probe = probe
        self._figures = record.stronger_probes
        self._network_with = network_with

    def cascade(self, weights: Weights) -> float:
        key = weights.figure_key("cascade")
        if key not in self._figures:
            self._figures[key] = self._probe.under_cascade(self._network_with(weights))
        return self._figures[key]
