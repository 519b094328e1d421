"""Which runs may be compared with each other. Each use has its own rule.

- `--baseline` and `export --best` compare runs that agree in PROBLEM_COLUMNS.
- A table ranks those of them that also agree in each column for which `is_architecture` holds.
- A sweep's ASHA compares the runs of one cell. In a user's own Tuner, which has no cells, it
  compares trials that agree in RUNG_SETTINGS.
"""

PROBLEM_COLUMNS = (
    "dataset",
    "norm",
    "epsilon",
    "data.path_digest",
    "data.image_size",
    "test_class",
)
# Early accuracy says nothing across learning-rate schedules.
RUNG_SETTINGS = ("data", "model", "norm", "epsilon", "schedule")


def is_architecture(column: str) -> bool:
    """Return whether another value of this setting makes another model. A dropout rate does not."""
    is_named = column in ("model", "model.name", "model.patch_size", "model.code_digest")
    return is_named or (column.startswith("model.args.") and "drop" not in column)
