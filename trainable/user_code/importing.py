"""Runs a bundle from its text, as a package of its own.

So a worker needs none of the user's files, and two bundles may each have their own `utils.py`.
"""

import builtins
import importlib
import linecache
import sys
import traceback
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from blacksmith.common.errors import InputError
from blacksmith.common.settings.identity import digest
from blacksmith.trainable.user_code.bundle import CodeBundle, is_never_local
from blacksmith.trainable.user_code.former_names import former_import

PACKAGE_PREFIX = "blacksmith_code_"


def package_name(bundle: CodeBundle) -> str:
    """Return the name under which the bundle's modules are in `sys.modules`."""
    return PACKAGE_PREFIX + digest([bundle.path, bundle.digest])


def run_bundle(bundle: CodeBundle) -> ModuleType:
    """Run the main file. Whatever it raises becomes an InputError that names the line."""
    importer = _Importer(bundle)
    sys.meta_path.insert(0, importer)  # it stays, for the imports inside functions
    try:
        return importlib.import_module(importer.main_module)
    except Exception as error:  # the user's code may raise anything
        sys.meta_path.remove(importer)
        for name in [name for name in sys.modules if name.startswith(importer.package)]:
            del sys.modules[name]
        raise InputError(_explained(error, bundle)) from None


class _Importer(MetaPathFinder, Loader):
    def __init__(self, bundle: CodeBundle) -> None:
        self._bundle = bundle
        self.package = package_name(bundle)
        self._files: dict[str, str] = {}  # by module
        self._packages = {self.package}
        for file in bundle.files:
            *folders, stem = file.removesuffix(".py").replace(".", "_").split("/")
            parent = self.package
            for folder in folders:
                parent = f"{parent}.{folder}"
                self._packages.add(parent)
            module = parent if folders and stem == "__init__" else f"{parent}.{stem}"
            self._files[module] = file
            if file == bundle.main:
                self.main_module = module

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in self._files or name in self._packages:
            return ModuleSpec(name, self, is_package=name in self._packages)
        return None

    def exec_module(self, module: ModuleType) -> None:
        file = self._files.get(module.__name__)
        if file is None:
            return
        text = self._bundle.files[file]
        path = str(Path(self._bundle.path).parent / file)
        linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
        module.__file__ = path
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile(text, path, "exec"), vars(module))

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Any = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        if top == "trainable" and not level:
            return former_import(name, fromlist)
        if level or is_never_local(top) or self.find_spec(f"{self.package}.{top}") is None:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{top}"]


def _explained(error: Exception, bundle: CodeBundle) -> str:
    folder = Path(bundle.path).parent
    names = {str(folder / file): file for file in bundle.files}
    place = ""
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.filename in names:
            place = f" on line {frame.lineno}"
            if names[frame.filename] != bundle.main:
                place += f" of {names[frame.filename]}"
    message = f"raised {type(error).__name__}{place}: {error}"
    if isinstance(error, ModuleNotFoundError):
        message += f". Install that module, or put it in {folder}"
    return message.replace(f"{package_name(bundle)}.", "")
