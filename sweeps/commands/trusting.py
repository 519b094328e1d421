"""`blacksmith trust`: agree to run the code that a folder holds or names."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.trainable.user_code.bundle import CodeBundle
from blacksmith.trainable.user_code.trust import Trust


def trust(folder: str | os.PathLike[str]) -> list[str]:
    """Let this machine run the models and attacks that a sweep's or a run's folder brings along.

    Such code can do all that you can. This returns the names of the files, and runs none of them.
    """
    granted = Trust()
    names = []
    for name, content in _code_in(SweepFolder.at(folder)):
        granted.grant(content)
        names.append(name)
    return list(dict.fromkeys(names))


def trusted_tests(folder: SweepFolder) -> list[Any]:
    """Return a sweep's own entries of `evaluate`, unless one would run code that is not trusted."""
    for bundle in _attack_files(folder):
        Trust().require(bundle.content, f"the attack in {bundle.path}", folder.store)
    return folder.sweep.tests


def trusted_copies(folder: SweepFolder) -> dict[str, CodeBundle]:
    """Return the folder's copies of files that are gone, as far as the user trusts them."""
    copies = folder.code_that_is_gone()
    return {path: copy for path, copy in copies.items() if Trust().covers(copy.content)}


def _attack_files(folder: SweepFolder) -> Iterator[CodeBundle]:
    copies = folder.code_that_is_gone()
    for file in filter(None, (attack.file for attack in folder.sweep.attacks)):
        if file in copies or Path(file).expanduser().exists():
            yield copies.get(file) or CodeBundle.read(file)


def _code_in(folder: SweepFolder) -> Iterator[tuple[str, bytes]]:
    bundles = list(_attack_files(folder))
    for run in folder.runs():
        if run.description and run.description.model_code:
            bundles.append(CodeBundle.of_model(run.description))
        if program := run.record.program:
            yield program.name, run.folder.load(program)
    for bundle in bundles:
        yield ", ".join(bundle.files), bundle.content
