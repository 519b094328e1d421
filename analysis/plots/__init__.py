"""The report's plots. Marks and line styles carry every distinction, so none needs colour."""

from collections.abc import Iterator

from matplotlib import rc_context

from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.plots import comparisons, curves, forge_rates, maps, paper, radii, searches
from blacksmith.analysis.plots.canvas import STYLE, Plot

_MAKERS = (
    maps.two_axis_maps,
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
    """Draw every plot that the runs have data for."""
    with rc_context(STYLE):
        for make in _MAKERS if len(summary) else ():
            yield from make(summary)
        yield from searches.search_plots(summary.results)
