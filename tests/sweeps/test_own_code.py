"""A run's id covers the user's code, and the code is stored with the runs."""

import importlib
import sys

import pytest

import blacksmith
from blacksmith.trainable.methods.registry import METHODS
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.settings import parse_settings
from tests.support import command, tiny

PROGRAM = '''
import functools

import lab_helpers
from blacksmith import Method, MethodSettings, register_method

WEIGHTS = {"clean": 0.25}
STEPS_TAKEN = []


@functools.cache
def factor():
    return 1.0  # function


class Mixin:
    def scaled(self, loss, by=2.0):
        return by * loss


@register_method("mine")
class Mine(Mixin, Method):
    """Its summary."""

    STEP = 1.25

    class Settings(MethodSettings):
        noise: float = 1.5

    def step(self, batch):
        STEPS_TAKEN.append(batch.number)
        loss = self.loss(self.forward(batch.images), batch.labels)
        self.update(self.scaled(factor() * WEIGHTS["clean"] * lab_helpers.damped(loss)))
'''
HELPERS = "def damped(loss):\n    return 0.5 * loss\n\n\ndef unused():\n    return 7\n"
METHOD_FILE = """
{imports}
from blacksmith import Method, register_method


@register_method("with_sibling")
class WithSibling(Method):
    def step(self, batch):
        {inside}
        self.update(scaled(self.loss(self.forward(batch.images), batch.labels)))
"""


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Runs the program anew, after an edit, and gives the id of its run."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        sys.modules.pop("lab_program", None)
        sys.modules.pop("lab_helpers", None)
        METHODS.pop("mine", None)

    def id_after(old="", new=""):
        forget()
        (tmp_path / "lab_program.py").write_text(PROGRAM.replace(old, new))
        (tmp_path / "lab_helpers.py").write_text(HELPERS.replace(old, new))
        importlib.invalidate_caches()
        importlib.import_module("lab_program")
        return Assets().identify(parse_settings(tiny(method="mine"))).id

    yield id_after
    forget()


@pytest.mark.parametrize("old", ["1.0", "1.25", "1.5", "0.25", "2.0", "0.5"])
def test_whatever_a_registered_method_uses_is_in_its_id(program, old):
    assert program() != program(old, "3.0")


@pytest.mark.parametrize(
    ("old", "new"), [("# function", "# other\n\n"), ("Its summary", "Words"), ("7", "8")]
)
def test_comments_and_unused_code_are_not(program, old, new):
    assert program() == program(old, new)


def test_a_registered_method_is_stored_and_resumes_in_the_same_process(program, tmp_path):
    run_id = program()
    for _ in range(2):
        result = blacksmith.train(tiny(method="mine"), out=tmp_path / "run")
    assert result.runs["run_id"].tolist() == [run_id]
    assert len(sys.modules["lab_program"].STEPS_TAKEN) == 9
    (stored,) = (tmp_path / "run").rglob("*.py")
    assert all(text in stored.read_text() for text in ("class Mine(", "def damped", "def factor"))


def with_sibling(folder, imports="from scaling import scaled", inside="", sibling="scaling.py"):
    (folder / sibling).parent.mkdir(parents=True, exist_ok=True)
    (folder / sibling).write_text("def scaled(loss):\n    return 0.5 * loss\n")
    (folder / "method.py").write_text(METHOD_FILE.format(imports=imports, inside=inside))
    return tiny(method={"name": "with_sibling", "file": str(folder / "method.py")}, epochs=1)


@pytest.mark.parametrize(
    ("imports", "inside", "sibling"),
    [
        ("from scaling import scaled", "", "scaling.py"),
        ("from .scaling import scaled", "", "scaling.py"),
        ("import lib.scaling\nscaled = lib.scaling.scaled", "", "lib/scaling.py"),
        ("", "from lib import scaled", "lib/__init__.py"),
    ],
)
def test_a_sibling_is_imported_stored_and_in_the_id(tmp_path, imports, inside, sibling):
    settings = with_sibling(tmp_path / "own", imports, inside, sibling)
    first = blacksmith.train(settings, out=tmp_path / "first")
    (copy,) = (tmp_path / "first/code").iterdir()
    assert "class WithSibling" in (copy / "method.py").read_text()
    assert (copy / sibling).read_text() == (tmp_path / "own" / sibling).read_text()

    (tmp_path / "own" / sibling).write_text("def scaled(loss):\n    return 2 * loss\n")
    second = blacksmith.train(settings, out=tmp_path / "second")
    assert first.runs["run_id"][0] != second.runs["run_id"][0]
    ratio = second.epochs["train_loss"][0] / first.epochs["train_loss"][0]
    assert ratio == pytest.approx(4, rel=0.3)


def test_a_missing_module_says_what_to_do(tmp_path):
    settings = with_sibling(tmp_path, "from elsewhere import scaled")
    done = command("train", *(f"{k}={v}" for k, v in settings.items()), "--out", tmp_path / "out")
    assert done.code == 2
    assert f"No module named 'elsewhere'. Install that module, or put it in {tmp_path}" in done.err


@pytest.mark.slow
def test_a_search_runs_from_its_copy_while_the_file_is_edited(tmp_path, local_ray):
    file = tmp_path / "own/method.py"
    spoil = f"open({str(file)!r}, 'w').write('half an edit (')"
    base = with_sibling(tmp_path / "own", inside=spoil)
    search = {"candidates": 4, "space": {"optimizer.lr": {"low": 0.01, "high": 0.2}}}
    first = blacksmith.run({"base": base, "search": search}, out=tmp_path / "out")
    assert set(first.runs["outcome"]) == {"finished"}

    file.unlink()
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    again = blacksmith.run(moved, {"search.candidates": 5}, out=moved)
    assert set(again.runs["outcome"]) == {"finished"}
    assert set(first.runs.query("role == 'search'")["run_id"]) < set(again.runs["run_id"])
    (winner,) = moved.glob("search/*/winner.yaml")
    assert command("run", winner, "--dry-run").out.split()[0] in set(again.runs["run_id"])


@pytest.mark.parametrize("module", ["analysis", "sweeps"])
def test_a_sibling_that_has_the_name_of_one_of_our_packages_is_the_user_s(tmp_path, module):
    text = METHOD_FILE.format(imports=f"from {module} import scaled", inside="")
    (tmp_path / "method.py").write_text(text)
    ids = set()
    for factor in (1, 2):
        (tmp_path / f"{module}.py").write_text(f"def scaled(loss):\n    return {factor} * loss\n")
        assets = Assets()
        method = {"name": "with_sibling", "file": str(tmp_path / "method.py")}
        ids.add(assets.identify(assets.parse(tiny(method=method))).id)
    assert len(ids) == 2
