"""`import blacksmith`, also from a script beside a user's own `analysis` or `sweeps`."""

import ast
import subprocess
import sys

import pytest

import blacksmith
from blacksmith.analysis.choices.options import Keywords, Options
from tests.support import ROOT, tiny


def script(folder, text):
    (folder / "script.py").write_text(text)
    return subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True)


def test_it_offers_every_public_name_with_a_docstring_and_in_the_manual():
    manual = (ROOT / "docs/api.md").read_text()
    for name in blacksmith.__all__:
        assert getattr(blacksmith, name).__doc__
        assert f"## {name}\n" in manual


def test_a_type_checker_finds_each_name_where_the_program_does():
    tree = ast.parse((ROOT / "src/blacksmith/__init__.py").read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    typed = {node.names[0].asname: node.module for node in imports if node.names[0].asname}
    assert typed == {name: getattr(blacksmith, name).__module__ for name in blacksmith.__all__}


def test_a_type_checker_knows_every_option_of_a_table():
    assert set(Keywords.__annotations__) - {"spec"} == set(Options.model_fields) - {"format"}


def test_every_public_class_and_function_says_what_it_is_for():
    silent = []
    for package in ("analysis", "src/blacksmith/common", "sweeps", "trainable"):
        for file in (ROOT / package).rglob("*.py"):
            for node in ast.parse(file.read_text()).body:
                is_public = isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name[0] != "_"
                is_overload = "@overload" in ast.unparse(node)[:10]
                if is_public and not (is_overload or ast.get_docstring(node)):
                    silent.append(f"{file.name}: {node.name}")
    assert silent == []


def test_importing_it_loads_no_library(tmp_path):
    text = "import blacksmith, sys\nprint({'torch', 'ray', 'pandas', 'mlflow'} & set(sys.modules))"
    assert script(tmp_path, text).stdout == "set()\n"


def test_checking_a_cnn_s_sweep_imports_neither_timm_nor_torchvision(tmp_path):
    text = (
        "import sys\nfrom blacksmith.sweeps.commands import run, dry_run\n"
        f"dry_run.planned_runs(run.read_sweep({{'base': {tiny()}}}, ()), None, False, None)\n"
        "print({'timm', 'torchvision'} & set(sys.modules))"
    )
    assert script(tmp_path, text).stdout == "set()\n"


def test_one_error_class_serves_all_of_it(tmp_path):
    with pytest.raises(blacksmith.InputError, match="cannot read"):
        blacksmith.report(tmp_path / "absent.csv")


def test_beside_the_user_s_own_modules_of_our_parts_names(tmp_path):
    (tmp_path / "analysis").mkdir()
    for file in ("analysis/figures.py", "sweeps.py", "trainable.py"):
        (tmp_path / file).write_text("OWNER = 'the user'")
    text = (
        f"import blacksmith\nblacksmith.train({tiny(epochs=1)}, out='run')\n"
        "print(blacksmith.report('run'))\nimport analysis.figures, sweeps, trainable\n"
        "print({analysis.figures.OWNER, sweeps.OWNER, trainable.OWNER})"
    )
    done = script(tmp_path, text)
    assert done.returncode == 0, done.stderr
    assert "fgsm_rs" in done.stdout
    assert done.stdout.endswith("{'the user'}\n")


def test_a_run_s_id_covers_the_user_s_own_analysis_module(tmp_path):
    text = (
        "import analysis, blacksmith\n"
        "@blacksmith.register_method('mine')\n"
        "class Mine(blacksmith.Method):\n"
        "    def step(self, batch):\n"
        "        self.update(analysis.scaled(self.forward(batch.images).sum()))\n"
        "from blacksmith.trainable.run.assets import Assets\n"
        f"print(Assets().identify(Assets().parse({tiny(method='mine')})).id)"
    )
    ids = set()
    for factor in ("1", "0.5"):
        (tmp_path / "analysis.py").write_text(f"def scaled(loss):\n    return {factor} * loss\n")
        ids.add(script(tmp_path, text).stdout)
    assert len(ids - {""}) == 2
