"""The ids of users' own methods, which no change of ours may move."""

import runpy
import sys

import pytest

from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.user_code.registry import IN_PROGRAM
from tests.support import finish, last_weights, open_run, tiny

# A file's text is part of its id, so this one keeps the imports of release 0.2.
METHOD_FILE = """\
import trainable
import trainable.methods.pgd
from trainable import MethodSettings, methods
from trainable.errors import InputError
from trainable.methods.base import BOTH_NORMS
from trainable.settings.blocks import Positive


@trainable.register_method("mine")
class Mine(trainable.methods.pgd.Pgd2):
    norms = BOTH_NORMS

    class Settings(methods.pgd.Pgd2.Settings, MethodSettings):
        unused: Positive = 1.0

    def step(self, batch):
        from trainable import Batch

        if not isinstance(batch, Batch) or trainable.InputError is not InputError:
            raise InputError("these are not the product's classes")
        super().step(batch)
"""
# Code from beyond the file's own folder puts the compiled class into the id too.
CALLING_FILE = METHOD_FILE.replace("        super()", "        far_away.note()\n        super()")
PROGRAM = """\
import blacksmith
from blacksmith import InputError, Method, MethodSettings, register_method


@register_method("mine")
class Mine(Method):
    class Settings(MethodSettings):
        share: float = 0.25

    def step(self, batch):
        if not isinstance(batch, blacksmith.Batch):
            raise InputError("this is no batch")
        self.update(self.settings.share * self.loss(self.forward(batch.images), batch.labels))
"""
needs_recorded_bytecode = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="this id covers bytecode, and is that of Python 3.11"
)


def id_of(method):
    assets = Assets()
    return assets.identify(assets.parse(tiny(method=method))).id


def in_a_file(folder, text):
    (folder / "mine.py").write_text(text)
    return {"name": "mine", "file": str(folder / "mine.py")}


def test_a_method_file_keeps_its_id_and_trains(tmp_path):
    method = in_a_file(tmp_path, METHOD_FILE)
    assert id_of(method) == "690b561d117c4cef"
    finish(open_run(tmp_path / "own", tiny(method=method, epochs=1)))
    finish(open_run(tmp_path / "built-in", tiny(method="pgd2", epochs=1)))
    assert last_weights(tmp_path / "own") == last_weights(tmp_path / "built-in")


@needs_recorded_bytecode
def test_a_method_file_that_calls_other_code_keeps_its_id(tmp_path, monkeypatch):
    (tmp_path / "library").mkdir()
    (tmp_path / "library" / "far_away.py").write_text("def note():\n    return 1\n")
    monkeypatch.syspath_prepend(tmp_path / "library")
    assert id_of(in_a_file(tmp_path, f"import far_away\n{CALLING_FILE}")) == "469fc1b1b8dd5e36"


@needs_recorded_bytecode
def test_a_method_that_a_program_registers_keeps_its_id(tmp_path, monkeypatch):
    monkeypatch.setitem(IN_PROGRAM["method"], "mine", None)
    del IN_PROGRAM["method"]["mine"]
    (tmp_path / "program.py").write_text(PROGRAM)
    runpy.run_path(str(tmp_path / "program.py"), run_name="__main__")
    assert id_of("mine") == "782db8c8563f4665"
