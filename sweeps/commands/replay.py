"""`blacksmith replay`: what the detector and ASHA would have done on recorded curves."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from blacksmith.analysis.tables import formats
from blacksmith.common.errors import InputError
from blacksmith.common.settings.blocks import explained
from blacksmith.sweeps.commands.curves import Curve, read_curves
from blacksmith.sweeps.search.asha import Rungs
from blacksmith.sweeps.sweep_file.schema import Asha
from blacksmith.trainable.collapse.detector import first_collapse


class Stop(NamedTuple):
    """How a replayed run ends."""

    outcome: str
    probes: int  # that it lived to see


@dataclass(frozen=True)
class Replay:
    """What the stopping rules would have done, and what that would have cost."""

    runs: pd.DataFrame  # what identifies each run, then `outcome` and the `epoch` of its stop
    cells: pd.DataFrame  # the epochs spent and the points lost, in each set of rival runs
    lost: pd.Series  # for each run, the points of its own best PGD accuracy that its stop cost
    method: str
    notes: tuple[str, ...] = ()  # on the rules that the curves lack a column for

    def text(self, format: str = "terminal") -> str:
        if format == "csv":
            return (
                self.runs.map(formats.inert)
                .astype({"epoch": "Int64"})
                .to_csv(index=False, lineterminator="\n")
            )
        if format != "terminal":
            raise InputError(f"there is no format '{format}'. Choose from: terminal, csv")
        stops = self.runs.assign(**{"points lost": self.lost})[self.runs["epoch"].notna()]
        counts = ", ".join(f"{n} {name}" for name, n in self.runs["outcome"].value_counts().items())
        tables = [
            part.to_string(index=False, float_format="{:.2f}".format)
            for part in (stops, self.cells)
            if len(part)
        ]
        return (
            "\n\n".join([f"{len(self.runs)} runs: {counts}.", *tables, *self.notes, self.method])
            + "\n"
        )


def replay(
    curves: str | os.PathLike[str],
    *,
    asha: bool | Mapping[str, float] = False,
    orders: int = 100,
    probe_size: int | None = None,
    classes: int | None = None,
    unit: str | None = None,
) -> Replay:
    """Apply the stopping rules to recorded curves, from a file or a sweep's folder.

    `asha` is true, or a sweep file's block of that name.
    """
    if orders < 1:
        raise InputError(f"orders = {orders}: expected 1 or more")
    with explained("asha"):
        asha_settings = None if asha is False else Asha.model_validate({} if asha is True else asha)
    recorded = read_curves(os.fspath(curves), probe_size, classes, unit)
    alone = [_detected(curve) for curve in recorded]
    stops = list(alone)
    cells = []
    for cell in dict.fromkeys(curve.cell for curve in recorded):
        members = [number for number, curve in enumerate(recorded) if curve.cell == cell]
        rivals = [(recorded[number], alone[number]) for number in members]
        for number, stop in zip(members, _halved(rivals, asha_settings), strict=True):
            stops[number] = stop
        cells.append({"cell": cell or "all", **_costs(rivals, asha_settings, orders)})
    rows = []
    lost = []
    for curve, stop in zip(recorded, stops, strict=True):
        rows.append(curve.identity | {"outcome": stop.outcome, "epoch": _stop_epoch(curve, stop)})
        lost.append(100 * (_best(curve, len(curve.probes)) - _best(curve, stop.probes)))
    runs = pd.DataFrame(rows).astype({"epoch": "Int64"})
    notes = _unmeasured_notes(recorded)
    return Replay(
        runs, pd.DataFrame(cells), pd.Series(lost), _method_text(asha_settings, orders), notes
    )


def _unmeasured_notes(curves: list[Curve]) -> tuple[str, ...]:
    first = curves[0].probes[0]
    lacking = [
        name for name, value in (("FGSM", first.fgsm), ("clean", first.clean)) if np.isnan(value)
    ]
    if not lacking:
        return ()
    return (
        f"The curves have no {' or '.join(lacking)} accuracy, so only the fall rule was applied. "
        "The gap rule needs both, and so does telling a collapse from a trade for clean accuracy.",
    )


def _detected(curve: Curve) -> Stop:
    if curve.adversarial:
        position = first_collapse(curve.probes, curve.probe_size, curve.classes, curve.epochs_done)
        if position is not None:
            return Stop("collapsed", position + 1)
    return Stop(curve.ending, len(curve.probes))


def _halved(rivals: list[tuple[Curve, Stop]], asha_settings: Asha | None) -> list[Stop]:
    """Apply ASHA to runs that arrive one after another, in the order given."""
    if asha_settings is None:
        return [stop for _, stop in rivals]
    rungs = Rungs(asha_settings)
    stops = []
    for run, (curve, stop) in enumerate(rivals):
        # The epoch of a collapse ends the run before any rung sees it.
        judged = stop.probes - 1 if stop.outcome == "collapsed" else stop.probes
        scores = curve.rung_scores or [probe.pgd for probe in curve.probes]
        for place in range(judged):
            if rungs.stops(run, curve.epochs_done[place], curve.planned_epochs, scores[place]):
                stop = Stop("pruned", place + 1)
                break
        if stop.outcome in ("collapsed", "diverged"):
            rungs.forget(run)
        stops.append(stop)
    return stops


def _costs(
    rivals: list[tuple[Curve, Stop]], asha_settings: Asha | None, orders: int
) -> dict[str, Any]:
    recorded = sum(curve.recorded_epochs for curve, _ in rivals)
    best = max(_best(curve, len(curve.probes)) for curve, _ in rivals)
    shuffler = np.random.RandomState(0)
    spent = []
    lost = []
    for _ in range(orders if asha_settings else 1):
        arrived = [rivals[number] for number in shuffler.permutation(len(rivals))]
        ended = list(
            zip((curve for curve, _ in arrived), _halved(arrived, asha_settings), strict=True)
        )
        spent.append(sum(_epochs_spent(curve, stop) for curve, stop in ended))
        # As in a search, only a run that was not stopped can win.
        unstopped = [(c, s) for c, s in ended if s.outcome not in ("collapsed", "pruned")]
        lost.append(best - max(_best(curve, stop.probes) for curve, stop in unstopped or ended))
    return {
        "runs": len(rivals),
        "epochs": recorded,
        "epochs saved": recorded - float(np.mean(spent)),
        "spent (%)": 100 * float(np.mean(spent)) / recorded,
        "best PGD (%)": 100 * best,
        "points lost": 100 * float(np.mean(lost)),
    }


def _epochs_spent(curve: Curve, stop: Stop) -> int:
    is_stopped = stop.outcome in ("collapsed", "pruned")
    return curve.epochs_done[stop.probes - 1] if is_stopped else curve.recorded_epochs


def _best(curve: Curve, probes: int) -> float:
    return max(probe.pgd for probe in curve.probes[:probes])


def _stop_epoch(curve: Curve, stop: Stop) -> int | None:
    return curve.epochs[stop.probes - 1] if stop.outcome in ("collapsed", "pruned") else None


def _method_text(asha_settings: Asha | None, orders: int) -> str:
    text = "Points lost are of the best validation PGD accuracy: a run's own, and then its cell's."
    if asha_settings is None:
        return text
    return (
        f"{text}\nASHA: grace {asha_settings.grace:g}, reduction {asha_settings.reduction:g}, "
        f"quorum {asha_settings.quorum}. Runs are listed for the recorded order; cells are means "
        f"over {orders} random orders."
    )
