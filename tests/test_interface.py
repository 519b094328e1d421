"""`import blacksmith`, also from a script that lies beside files with our packages' names."""

import ast
import subprocess
import sys

import pytest

import analysis
import blacksmith
import sweeps
import trainable
from tests.support import ROOT, tiny


def script(folder, text):
    (folder / "script.py").write_text(text)
    return subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True)


def test_it_offers_every_public_name_with_a_docstring_and_in_the_manual():
    assert set(blacksmith.__all__) == {*analysis.__all__, *sweeps.__all__, *trainable.__all__}
    manual = (ROOT / "docs/api.md").read_text()
    for name in blacksmith.__all__:
        assert getattr(blacksmith, name).__doc__
        assert f"## {name}\n" in manual


def test_every_public_class_and_function_says_what_it_is_for():
    silent = []
    for package in ("analysis", "blacksmith", "sweeps", "trainable"):
        for file in (ROOT / package).rglob("*.py"):
            for node in ast.parse(file.read_text()).body:
                is_public = isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name[0] != "_"
                if is_public and not ast.get_docstring(node):
                    silent.append(f"{file.name}: {node.name}")
    assert silent == []


def test_importing_it_loads_no_library(tmp_path):
    text = "import blacksmith, sys\nprint({'torch', 'ray', 'pandas', 'mlflow'} & set(sys.modules))"
    assert script(tmp_path, text).stdout == "set()\n"


def test_checking_a_cnn_s_sweep_imports_neither_timm_nor_torchvision(tmp_path):
    text = (
        "import sys\nfrom sweeps.commands import run, dry_run\n"
        f"dry_run.planned_runs(run.read_sweep({{'base': {tiny()}}}, ()), None, False, None)\n"
        "print({'timm', 'torchvision'} & set(sys.modules))"
    )
    assert script(tmp_path, text).stdout == "set()\n"


def test_one_error_class_serves_all_of_it(tmp_path):
    with pytest.raises(blacksmith.InputError, match="cannot read"):
        blacksmith.report(tmp_path / "absent.csv")


@pytest.mark.parametrize("first", ["analysis", "blacksmith"])
def test_beside_the_user_s_own_analysis_module(tmp_path, first):
    (tmp_path / "analysis.py").write_text("OWNER = 'the user'")
    (tmp_path / "sweeps").mkdir()  # a folder of sweep files hides nothing
    work = f"blacksmith.train({tiny(epochs=1)}, out='run')"
    if first == "blacksmith":
        (tmp_path / "run").write_text("method,clean\nfgsm_rs,0.5\n")
        work = ""
    text = (
        f"import {first}\nimport blacksmith\n{work}\n"
        "print(blacksmith.report('run', format='html'))\nimport analysis\nprint(analysis.OWNER)"
    )
    done = script(tmp_path, text)
    assert done.returncode == 0, done.stderr
    assert "fgsm_rs" in done.stdout
    assert done.stdout.endswith("the user\n")


@pytest.mark.parametrize("file", ["trainable.py", "sweeps.py", "sweeps/__init__.py"])
def test_a_clash_that_cannot_be_survived_names_the_file(tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).touch()
    done = script(tmp_path, "import blacksmith\nblacksmith.run")
    assert f"ImportError: {tmp_path / file} hides the package" in done.stderr


def test_a_run_s_id_covers_the_user_s_own_analysis_module(tmp_path):
    text = (
        "import analysis, blacksmith\n"
        "@blacksmith.register_method('mine')\n"
        "class Mine(blacksmith.Method):\n"
        "    def step(self, batch):\n"
        "        self.update(analysis.scaled(self.forward(batch.images).sum()))\n"
        "from trainable.run.assets import Assets\n"
        f"print(Assets().identify(Assets().parse({tiny(method='mine')})).id)"
    )
    ids = set()
    for factor in ("1", "0.5"):
        (tmp_path / "analysis.py").write_text(f"def scaled(loss):\n    return {factor} * loss\n")
        ids.add(script(tmp_path, text).stdout)
    assert len(ids - {""}) == 2
