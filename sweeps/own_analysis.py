"""Our `analysis` package, also for a script that lies beside the user's own `analysis.py`.

The rest of `sweeps`, and `blacksmith`, import the package and its modules from here alone.
"""

import importlib
import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import analysis
    from analysis import answers, columns, naming, options, palette, spreadsheets
    from analysis.plots import canvas, closer_looks
    from analysis.tables import formats, layout

__all__ = [
    "analysis",
    "answers",
    "canvas",
    "closer_looks",
    "columns",
    "formats",
    "layout",
    "naming",
    "options",
    "palette",
    "spreadsheets",
]

_MODULES = {
    "answers": "answers",
    "columns": "columns",
    "naming": "naming",
    "options": "options",
    "palette": "palette",
    "spreadsheets": "spreadsheets",
    "formats": "tables.formats",
    "layout": "tables.layout",
    "canvas": "plots.canvas",
    "closer_looks": "plots.closer_looks",
}
_OWN_FILE = Path(__file__).resolve().parent.with_name("analysis") / "__init__.py"
_OTHER_NAME = "blacksmith_analysis"


def __getattr__(name: str) -> Any:
    if name == "analysis":
        return _package()
    if name in _MODULES:
        return importlib.import_module(f"{_package().__name__}.{_MODULES[name]}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


@cache
def _package() -> ModuleType:
    found = importlib.util.find_spec("analysis")
    if found is not None and found.origin and Path(found.origin).resolve() == _OWN_FILE:
        return importlib.import_module("analysis")
    # The package imports its own modules relatively, so it works under any name.
    spec = importlib.util.spec_from_file_location(_OTHER_NAME, _OWN_FILE)
    assert spec is not None and spec.loader is not None  # noqa: PT018
    package = importlib.util.module_from_spec(spec)
    sys.modules[_OTHER_NAME] = package
    spec.loader.exec_module(package)
    return package
