"""Plots. Marks and line styles carry every distinction, so that colour is never needed."""

from collections.abc import Iterator

from matplotlib import rc_context

from ..summary import Summary
from . import comparisons, curves, forge_rates, paper, radii, searches
from .canvas import STYLE, Plot

_MAKERS = (
    paper.overlaid_curves,
    curves.probe_curves,
    curves.alignment_curves,
    forge_rates.accuracy_against_forge_rate,
    radii.accuracy_against_epsilon,
    radii.attack_radius_curve,
    radii.largest_safe_epsilon,
    comparisons.pareto_fronts,
    comparisons.radar_charts,
    curves.gamma_star,
    curves.schedules,
)


def all_plots(summary: Summary) -> Iterator[Plot]:
    """Those that the runs have data for."""
    with rc_context(STYLE):
        for make in _MAKERS if len(summary) else ():
            yield from make(summary)
        yield from searches.search_plots(summary.results)
