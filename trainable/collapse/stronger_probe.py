"""Stronger attacks on the probe's images, for when its PGD figure is in doubt."""

from collections.abc import Callable

from trainable.collapse.detector import is_far_below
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
        return self._measured("cascade", self._probe.under_cascade, weights)

    def short_cascade(self, weights: Weights) -> float:
        return self._measured("short_cascade", self._probe.under_short_cascade, weights)

    def looks_masked(self, weights: Weights) -> bool:
        """Whether the cascade's cheap stages already find far less than PGD did."""
        return is_far_below(self.short_cascade(weights), weights.val_pgd, self._probe.short_size)

    def _measured(
        self, attack: str, measure: Callable[[Network], float], weights: Weights
    ) -> float:
        key = f"{attack}/{'averaged' if weights.averaged else 'raw'}/{weights.epoch}"
        if key not in self._figures:
            self._figures[key] = measure(self._network_with(weights))
        return self._figures[key]
