"""The manual's commands and code blocks, run as they are printed."""

import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

import blacksmith
from tests.manual import compile_latex, files_in, follow, needs_latex
from tests.support import ROOT

pytestmark = pytest.mark.slow


@needs_latex
def test_an_own_model_and_method_go_through_a_sweep_to_a_latex_table(tmp_path):
    files = files_in("docs/own-code.md")
    assert [len(files[name].splitlines()) for name in ("net.py", "mixed.py")] == [15, 15]
    follow("docs/own-code.md", tmp_path)
    runs = blacksmith.load(tmp_path / "results/mine").runs
    assert runs["method"].tolist() == ["mixed_fgsm"] * 2 + ["n_fgsm"] * 2 + ["trades"] * 2
    assert (runs["pgd10"] > 0.3).all()
    assert (runs["sign_noise"] > runs["pgd10"]).all()
    table = (tmp_path / "table.tex").read_text()
    assert f"{100 * runs['cascade'][:2].mean():.2f}" in table
    compile_latex(tmp_path, table)


def test_going_on_from_a_run(tmp_path):
    assert "L2, from natural" in follow("docs/fine-tuning.md", tmp_path)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A copy of the repository in which the README has been followed.

    Tests have no network, so its new environment gets the wheel alone, and borrows the libraries
    from this one. Its `make` uses this environment's programs, and runs one file of tests.
    """
    folder = tmp_path_factory.mktemp("readme") / "clone"
    shutil.copytree(
        ROOT, folder, symlinks=True, ignore=shutil.ignore_patterns(".*", "results", "__pycache__")
    )
    (folder / ".venv").mkdir()
    (folder / ".venv/installed").touch()
    environment = {
        "PYTHONPATH": sysconfig.get_path("purelib"),
        "PIP_NO_DEPS": "1",
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this as "isolation: no"
        "MAKEFLAGS": f"BIN={Path(sys.executable).parent}",
        "PYTEST_ADDOPTS": "tests/analysis/test_statistics.py",
    }
    (folder / "printed.txt").write_text(follow("README.md", folder, environment))
    return folder


@needs_latex
def test_the_readme_installs_the_package_and_its_table_compiles(clone):
    printed = (clone / "printed.txt").read_text()
    assert list(clone.glob(".venv/lib/*/site-packages/blacksmith/sweeps/template.yaml"))
    assert (
        printed.count("quickstart (digits, small_cnn, ε = 0.18)") == 2
    )  # `make demo` finds it done
    assert re.search(r"\d+ passed", printed)
    table = (clone / "table.tex").read_text()
    assert all(name in table for name in ("Small CNN", "FGSM &", "PGD-2 &", "PGD-10 &"))
    assert "Overfull" not in compile_latex(clone, table)
    assert (clone / "curves.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("page", "made"),
    [("paper", "recipes.pdf"), ("inspect", "loss.pdf"), ("daily-use", "best/model.pt")],
)
def test_the_pages_that_go_on_from_the_quickstart(clone, tmp_path, page, made):
    shutil.copytree(clone / "results", tmp_path / "results")
    follow(f"docs/{page}.md", tmp_path)
    assert (tmp_path / made).exists()


@needs_latex
def test_the_tutorial(tmp_path):
    printed = follow("docs/tutorial.md", tmp_path)
    assert "shapes: done. 6 runs" in printed
    means = blacksmith.load(tmp_path / "results/shapes").runs.groupby("method")["cascade"].mean()
    assert means["pgd2"] > means["natural"] + 0.2
    table = (tmp_path / "table.tex").read_text()
    assert re.findall(r"^(PGD-2|N-FGSM|No defence) &", table, re.M) == [
        "PGD-2",
        "N-FGSM",
        "No defence",
    ]
    compile_latex(tmp_path, table)
