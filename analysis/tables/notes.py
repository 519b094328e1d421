"""What a reader must know beside the numbers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from blacksmith.analysis.choices.options import Options
from blacksmith.analysis.compare.groups import IDENTITY
from blacksmith.analysis.compare.metrics import Summary, how_tested
from blacksmith.analysis.compare.ranking import pareto_sets
from blacksmith.analysis.reading.columns import RATES, label
from blacksmith.common.columns import is_attack
from blacksmith.common.words import counted, first_few

MARKS = {
    "S": "stopped at a collapse; they count at their selected weights, but not in the time",
    "N": "that never became robust, which is no collapse; they count. Training starts more "
    "often with a second attack step, a smaller ε, or `epsilon_ramp: 0.4` with "
    "`on_collapse: continue`",
    "D": "that diverged; they count at their last finite weights, but not in the time",
    "R": "rescued from a collapse",
    "P": "pruned; they do not count",
    "F": "that failed; they do not count",
    "M": "missing: not finished, or not tested",
    "G": "with signs of masked gradients",
    "C": "that do not beat always naming the majority class; they count in the means, but as 0 in "
    "any ranking",
    "B": "that have learnt, but are less robust than always naming the majority class",
}
_MOST_NAMED = 6


def has_results(summary: Summary) -> pd.Series:
    """Return whether each run counts, and has been tested."""
    accuracies = [m for m in summary.metrics if summary.role(m) in RATES] or summary.metrics
    return summary.flags.is_counted & summary.runs[accuracies].notna().any(axis=1)


def marks_of(summary: Summary) -> list[str]:
    """Return each group's marks, such as `2S 1F` where two runs were stopped and one failed."""
    outcome = summary.fact("outcome")
    masks = {
        "S": summary.flags.is_cut_short & (outcome == "collapsed"),
        "N": summary.flags.was_never_robust,
        "D": outcome == "diverged",
        "R": summary.flags.was_rescued,
        "P": outcome == "pruned",
        "F": outcome == "failed",
        "M": ~has_results(summary) & ~outcome.isin(["pruned", "failed"]),
        "G": summary.flags.masking != "",
        "C": summary.flags.is_at_majority,
        "B": _is_below_majority(summary),
    }
    counts = np.stack([summary.count(mask) for mask in masks.values()], axis=1).tolist()
    return [" ".join(f"{n}{m}" for m, n in zip(masks, row, strict=True) if n) for row in counts]


def caption(summary: Summary, options: Options, said: Mapping[str, str]) -> str:
    """Say what the table is of, and how to read it. `said` stands in for columns of counts."""
    fixed = []
    for key in IDENTITY:
        if key in summary.settings and key not in summary.keys:
            text = summary.naming.value(key, label(key, summary.runs[key].iloc[0]))
            fixed.append(f"ε = {text}" if key == "epsilon" else text)
    if not summary.is_all_linf and "norm" not in summary.keys:
        fixed.append(label("norm", summary.runs["norm"].iloc[0]))
    if (
        "parent" in summary.settings
        and "parent" not in summary.keys
        and summary.runs["parent"].notna().any()
    ):
        fixed.append(f"from {summary.runs['parent'].iloc[0]}")
    errors = [metric for metric in summary.metrics if summary.role(metric) == "error"]
    rates = "Accuracy"
    if errors:
        has_both = any(summary.role(metric) == "accuracy" for metric in summary.metrics)
        rates = "Accuracy and error rates" if has_both else "Error rates"
    kind = "sample" if options.ddof else "population"
    ddof = "" if summary.naming.as_in_papers else f" (ddof {options.ddof})"
    sentences = [
        _subject(summary, ", ".join(filter(None, fixed))),
        f"{rates} in %, as mean ± {kind} standard deviation{ddof} over {said.get('n', 'seeds')}",
        said.get("collapsed", ""),
    ]
    if "n" not in (*options.hide, *said):
        sentences.append("n is the runs counted, of those asked for")
    if errors:
        sentences.append(f"Lower is better for {', '.join(map(summary.naming.title, errors))}")
    level = f"{100 * options.confidence:g}%"
    counts_images = any(summary.images_of(metric).notna().any() for metric in summary.metrics)
    images = ", widened for the sample of test images" if counts_images else ""
    if options.ci:
        sentences.append(f"Brackets give the mean's {level} interval (Student's t{images})")
    if options.baseline:
        baseline = summary.naming.value("method", options.baseline)
        kind = "Welch, or paired by seed within a search" if "tuning" in summary.runs else "Welch"
        sentences.append(
            f"Δ is the difference from {baseline} with its interval ({kind}{images}). A column's "
            f"intervals hold together with {level} confidence, and † marks one that excludes 0"
        )
    return ". ".join(filter(None, sentences)) + "."


def counts_in_words(summary: Summary) -> dict[str, str]:
    """Return the counts that are the same in every row, which a paper states only once."""
    said = {}
    seeds = set(np.bincount(summary.group))
    if summary.naming.as_in_papers and has_results(summary).all():
        if len(seeds) == 1 and not summary.pooled:
            said["n"] = counted(min(seeds), "seed")
        if summary.flags.records_collapses.all() and not summary.flags.has_collapsed.any():
            said["collapsed"] = "No run collapsed"
    return said


def _subject(summary: Summary, fixed: str) -> str:
    # A paper's readers do not know the sweep's name.
    if summary.naming.as_in_papers:
        return f"Results on {fixed}" if fixed else ""
    return summary.facts.name + (f" ({fixed})" if fixed else "")


def notes_on(summary: Summary, marks: list[str]) -> list[str]:
    """Return the sentences under a table: its marks, and wherever it compares unlike things."""
    used = set("".join(marks))
    notes = [f"{mark}: runs {text}." for mark, text in MARKS.items() if mark in used]
    if summary.pooled:
        notes.append(f"Runs that differ in {', '.join(summary.pooled)} are pooled, as asked.")
    if "train_seconds" in summary.metrics and summary.fact("parent").notna().any():
        notes.append("The time of a run that goes on from a parent leaves out the parent's.")
    if "guard_share" in summary.metrics:
        notes.append(
            "The guard's share is of the batches, from 0 to 1. Passes are those of training, "
            "forward and backward."
        )
    notes += [*_tuned_values(summary), *summary.facts.notes]
    parts = (_majority, _masking, _tests, _cascade, _models, _lone_seeds, _protocol, _hardware)
    for part in (*parts, _pareto):
        notes += part(summary)
    return notes


def _tuned_values(summary: Summary) -> Iterator[str]:
    shown = set(summary.fact("tuning").dropna())
    for advice in summary.facts.searches:
        labels = {row: values for row, values in advice.labels.items() if values and row in shown}
        if labels:
            parts = (f'"{row}" is {values}' for row, values in labels.items())
            yield f"In {advice.place}, {', and '.join(parts)}."


def _imbalanced_majority(summary: Summary) -> pd.Series:
    majority = pd.to_numeric(summary.fact("val_majority"), errors="coerce")
    return majority.where(summary.fact("data.majority_digest").notna())


def _is_below_majority(summary: Summary) -> pd.Series:
    if summary.robust_metric is None or "test_class" in summary.runs:
        return pd.Series(False, summary.runs.index)
    is_below = summary.runs[summary.robust_metric] < _imbalanced_majority(summary)
    return is_below & summary.flags.is_counted & ~summary.flags.is_at_majority


def _majority(summary: Summary) -> Iterator[str]:
    shares = [f"{share:.1%}" for share in _imbalanced_majority(summary).dropna().unique()]
    if shares:
        yield (
            f"The classes are imbalanced: always naming the majority class scores "
            f"{first_few(shares, _MOST_NAMED)} on the validation images, under any attack."
        )


def _models(summary: Summary) -> Iterator[str]:
    if len(set(summary.rivals)) > len(set(summary.problem)):
        yield "Rows on different models are not ranked against each other."


def _lone_seeds(summary: Summary) -> Iterator[str]:
    # In a file from elsewhere, an unknown measurement is taken for a setting.
    others = [key for key in summary.keys if key not in IDENTITY]
    is_foreign = summary.fact("cell").isna().all()
    if is_foreign and others and len(summary) == len(summary.runs):
        seeds = summary.fact("seed").groupby(
            summary.codes([k for k in summary.keys if k in IDENTITY])
        )
        if seeds.nunique().max() > 1:
            yield (
                f"No two seeds agree in {', '.join(others)}, so there are no means. Name what is a "
                "result with --metrics, and what does not matter with --pool."
            )


def _masking(summary: Summary) -> Iterator[str]:
    signs = summary.flags.masking
    names = summary.names()
    flagged = defaultdict(list)
    for group, found in zip(summary.group[signs != ""], signs[signs != ""], strict=True):
        for sign in found.split("; "):
            flagged[sign].append(names[group])
    for sign, groups in flagged.items():
        yield f"Masking check, {sign}: {first_few(groups, _MOST_NAMED)}."


def _tests(summary: Summary) -> Iterator[str]:
    by_ways = defaultdict(list)
    for metric in summary.metrics:
        if f"{metric}_images" in summary.runs:
            facts = pd.DataFrame({k: summary.fact(f"{metric}_{k}") for k in ("images", "attack")})
            ways = facts[facts["images"].notna()].drop_duplicates().itertuples(index=False)
            by_ways[" or ".join(how_tested(*way) for way in ways)].append(
                summary.naming.title(metric)
            )
    if any(summary.stem(m) != m and summary.role(m) in RATES for m in summary.metrics):
        yield "Tests on other images or with other options have columns of their own."
    if "worst_case" in summary.metrics and any("weights)" in name for name in summary.metrics):
        yield "worst_case is of the weights under clean. Tests of other weights do not enter it."
    if by_ways:
        yield (
            "Tested: " + "; ".join(f"{', '.join(ms)} on {way}" for way, ms in by_ways.items()) + "."
        )


def _cascade(summary: Summary) -> Iterator[str]:
    """Say what the cascade cost, and what an audit of it found."""
    for metric in dict.fromkeys(map(summary.stem, summary.metrics)):
        passes = summary.fact(f"{metric}_passes").astype(float)
        per_image = (passes / summary.fact(f"{metric}_images").astype(float)).mean()
        if is_attack(metric) and pd.notna(per_image):
            name = summary.naming.title(metric)
            yield f"{name} took {per_image:.0f} forward and backward passes an image, on average."
        audited = summary.fact(f"{metric}_audited").astype(float)
        if audited.notna().any():
            broken = summary.fact(f"{metric}_audit_broken").astype(float).sum()
            bound = summary.fact(f"{metric}_lower_bound").astype(float)
            fall = 100 * (summary.runs[metric].astype(float) - bound).max()
            yield (
                f"Audit: AutoAttack broke {broken:.0f} of {audited.sum():.0f} images drawn from "
                f"those that {metric} left standing. With 95% confidence for each audited run, it "
                f"would leave at least {metric}_lower_bound, which is up to {fall:.2f} points less."
            )


def _protocol(summary: Summary) -> Iterator[str]:
    """Name the settings, beside their own, in which the methods of one problem differ."""
    if "method" not in summary.keys:
        return
    groups = summary.first_runs
    searched = summary.facts.searched
    skipped = {"tuning", "init_digest", *summary.facts.axes, *searched}
    columns = [
        column
        for column in summary.settings
        if not column.startswith("method")
        and column not in skipped
        and groups[column].nunique(dropna=False) > 1
    ]
    methods = summary.shown("method")
    # Beside our own runs, a source that does not state a setting is not said to differ in it.
    is_ours = summary.fact("epochs_done").notna()[groups.index].to_numpy()
    states_all = is_ours | ~is_ours.any()
    found = dict[str, str]()
    for column in columns:
        values: dict[int, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        problems = (
            np.zeros(len(summary), int) if column in summary.problem_keys else summary.problem
        )
        for group, text in enumerate(summary.shown(column)):
            if text or states_all[group]:
                values[problems[group]][methods[group]].add(text or "none")
        for by_method in values.values():
            sets = list(by_method.values())
            is_fair = (
                set.intersection(*sets)
                if column in summary.keys
                else all(s == sets[0] for s in sets)
            )
            if not is_fair:
                found.setdefault(column, _by_value(by_method))
    # The keys of an optimiser or a model differ as a matter of course where its name does.
    parts = [f"{c} ({text})" for c, text in found.items() if c.rpartition(".")[0] not in found]
    if parts:
        yield f"Not one protocol. The methods differ in {'; '.join(parts)}."


def _by_value(by_method: dict[str, set[str]]) -> str:
    holders = defaultdict(list)
    for method, values in by_method.items():
        holders["/".join(sorted(values))].append(method)
    ordered = sorted(holders.items(), key=lambda item: len(item[1]))[-_MOST_NAMED:]
    names = [first_few(holder, _MOST_NAMED, " + ") for _, holder in ordered]
    if len(ordered[-1][1]) > 3:
        names[-1] = "the others"
    return ", ".join(f"{value} for {who}" for (value, _), who in zip(ordered, names, strict=True))


def _hardware(summary: Summary) -> Iterator[str]:
    if (
        len(
            precisions := summary.fact("precision_used")[summary.flags.is_counted].dropna().unique()
        )
        > 1
    ):
        yield f"The rows differ in their precision: {', '.join(precisions)}."
    if "train_seconds" in map(summary.stem, summary.metrics):
        devices = summary.fact("device")[summary.flags.is_counted].dropna().unique()
        if len(devices) > 1 or any(" + " in str(device) for device in devices):
            named = first_few(map(str, devices), _MOST_NAMED)
            yield f"The times are from several devices: {named}."
        if (
            summary.fact("shared_gpu")[summary.flags.is_counted]
            .isin([True, "True", "true", "TRUE"])
            .any()
        ):
            yield "Some times come from a GPU that runs shared, so they are too long."


def _pareto(summary: Summary) -> Iterator[str]:
    if "train_seconds" not in summary.metrics:
        return
    names = summary.names(without=summary.rival_keys)
    shared = summary.rival_names()
    for front in pareto_sets(summary)[:10]:
        where = f", {shared[front[0]]}" if shared[front[0]] else ""
        members = first_few([names[group] for group in front], most=20)
        attack = summary.naming.title(str(summary.robust_metric))
        yield f"Pareto set of time and {attack}{where}: {members}."
