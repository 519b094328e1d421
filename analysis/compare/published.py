"""The figures that a paper printed, matched to our groups."""

import math
import re
from pathlib import Path
from typing import Any

import pandas as pd

from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.reading.spreadsheets import read_table
from blacksmith.common.errors import InputError
from blacksmith.common.settings.merging import canonical_name

PAPERS = {
    "blacksmith": "Salmani et al., 2023, arXiv 2310.18975, on ViT-B and ViT-S, with population "
    "standard deviations",
    "fastat": "Pan and Yao, 2026, arXiv 2604.22853, on ResNet-18 (PreActResNet-18 for "
    "Tiny-ImageNet), with sample standard deviations",
}
_FOLDER = Path(__file__).parent / "papers"
# The Blacksmith paper's ViT-S is timm's early one, which has these arguments of its ViT-B.
_PAPERS_SMALL_VIT = {
    "embed_dim": 768,
    "depth": 8,
    "num_heads": 8,
    "mlp_ratio": 3,
    "qkv_bias": False,
}

Figures = dict[str, tuple[float, float]]  # mean and standard deviation, by metric


def published_figures(summary: Summary, source: str) -> list[Figures]:
    """Return each group's published figures for the same data, model, method, ε and variant."""
    by_method: dict[str, list[dict[str, Any]]] = {}
    for row in _read(source).to_dict("records"):
        by_method.setdefault(canonical_name(row["method"]), []).append(row)
    matched = []
    for run in summary.first_runs.to_dict("records"):
        ours = _facts(run)
        figures = Figures()
        for row in by_method.get(canonical_name(run.get("method.name", run.get("method"))), ()):
            if all(_agree(ours.get(key), value) for key, value in _conditions(row).items()):
                figures.setdefault(row["metric"], (row["mean"], row.get("std", math.nan)))
        matched.append(figures)
    return matched


def source_note(source: str, has_any: bool) -> str:
    """Return the table's note on where its published figures are from."""
    origin = PAPERS.get(source, Path(source).name)
    if has_any:
        return f"Published figures are not measured here. They are from {origin}."
    return f"No published figure is of these data sets, models, methods and radii ({origin})."


def _read(source: str) -> pd.DataFrame:
    if source in PAPERS:
        wide = pd.read_csv(_FOLDER / f"{source}.csv", comment="#", dtype="str")
        facts = [c for c in wide if c in ("dataset", "model", "method", "epsilon_255", "variant")]
        if "model" not in wide:
            is_tiny = wide["dataset"] == "tiny-imagenet"
            wide["model"] = is_tiny.map({True: "preact_resnet18", False: "resnet18"})
            facts.append("model")
        long = wide.melt(facts, var_name="metric").dropna(subset="value")
        parts = long.pop("value").str.partition("±")
        return long.assign(mean=parts[0].astype(float), std=pd.to_numeric(parts[2]))
    if not Path(source).expanduser().is_file():
        raise InputError(f"compare = '{source}': expected {', '.join(PAPERS)}, or a file")
    table = read_table(Path(source).expanduser())
    for column in {"method", "metric", "mean"}.difference(table.columns):
        raise InputError(f"{source}: has no column '{column}'. It needs method, metric and mean")
    if not pd.api.types.is_numeric_dtype(table["mean"]):
        raise InputError(f"{source}: the column 'mean' must hold numbers, accuracies in percent")
    return table


def _conditions(row: dict[str, Any]) -> dict[str, Any]:
    conditions = {key: row.get(key) for key in ("dataset", "epsilon")}
    conditions["norm"] = row["norm"] if isinstance(row.get("norm"), str) else "linf"
    if isinstance(row.get("model"), str):
        conditions["architecture"] = _architecture(row["model"], {})
    if pd.notna(row.get("epsilon_255")):
        conditions["epsilon"] = float(row["epsilon_255"]) / 255
    if row.get("model") in ("vit_b", "vit_s"):  # the Blacksmith paper, and its unstated defaults
        conditions |= {"forge_rate": "0.66 then 0.33"}
        conditions |= {"step_ratio": 0.5} if row["method"] == "pgd2" else {}
    if isinstance(row.get("variant"), str):
        key, _, value = row["variant"].partition("=")
        conditions[key] = value
    return conditions


def _facts(run: dict[str, Any]) -> dict[str, Any]:
    facts = run | {"step_ratio": run.get("method.step_ratio")}
    model = run.get("model.name", run.get("model"))
    if isinstance(model, str):
        facts["architecture"] = _architecture(model, run)
    kind, start, end = (run.get(f"method.forge_rate.{key}") for key in ("schedule", "start", "end"))
    if isinstance(kind, str):
        facts["forge_rate"] = {"constant": start, "step": f"{start} then {end}"}.get(kind, kind)
    return facts


def _architecture(name: str, settings: dict[str, Any]) -> str:
    """Reduce the spellings of a paper's model to one. Another width or depth is another model."""
    resized = {
        key.removeprefix("model.args."): value
        for key, value in settings.items()
        if key.startswith("model.args.") and "drop" not in key and pd.notna(value)
    }
    plain = canonical_name(name)
    if re.fullmatch(r"vitb(/?16)?|vitbase(patch16.*)?", plain):
        plain = "vitb"
        if resized == _PAPERS_SMALL_VIT:
            return "vits"
    plain = {"resnet18cifar": "resnet18", "vitsmall": "vits"}.get(plain, plain)
    return f"{plain} resized" if resized else plain


def _agree(ours: Any, theirs: Any) -> bool:
    # What one side does not state is no disagreement.
    if pd.isna(ours) or pd.isna(theirs):
        return True
    try:
        return math.isclose(float(ours), float(theirs), rel_tol=1e-3)
    except ValueError:
        return canonical_name(ours) == canonical_name(theirs)
