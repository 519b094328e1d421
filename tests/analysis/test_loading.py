import html
import re
import shutil

import pandas as pd
import pytest

import blacksmith
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.sweeps.sweep_file.reading import read_sweep
from tests.support import ROOT, command

CLEAN = """method,epsilon,seed,clean,pgd10,train_seconds
fgsm_at,8/255,0,0.762,0.537,2893.97
fgsm_at,8/255,1,0.6985,0.5,3010.25
n_fgsm,8/255,0,0.8,,1000
"""
IN_PERCENT = (
    CLEAN.replace("0.762,0.537", "76.2,53.7")
    .replace("0.6985,0.5", "69.85,50")
    .replace("0.8,", "80,")
)
SAVED = {
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace(",", ";")
    .replace(".", ",")
    .replace("2893", "2.893")
    .replace("1000", "1.000"),
    "quoted thousands": CLEAN.replace("2893.97", '"2,893.97"').replace("1000", '"1,000"'),
    "tabs": CLEAN.replace(",", "\t"),
    "a BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "case": CLEAN.replace(
        "method,epsilon,seed,clean,pgd10,train_seconds",
        "Method, Epsilon,SEED,Clean,PGD-10,Train Seconds",
    ).replace("fgsm_at,8/255,1", "FGSM_AT ,8/255,1"),
    "blank rows and a title": "Our results,,\n\n" + CLEAN.replace("\nn_", "\n,,,,,\n\nn_"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "percent": IN_PERCENT,
    "percent signs": IN_PERCENT.replace("76.2,", "76.2%,")
    .replace("69.85", "69.85 %")
    .replace("80,", "80%,"),
    "n/a": CLEAN.replace(",,1000", ",N/A,1000"),
    "joined twice": CLEAN + CLEAN,
}


def table(tmp_path, text, **options):
    file = tmp_path / "runs.csv"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return blacksmith.report(blacksmith.load(file, **options), format="csv")


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_same_table(tmp_path, form):
    assert ",clean,73.025,4.490128,2," in table(tmp_path, CLEAN)
    assert table(tmp_path, SAVED[form]) == table(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.537", "oops"), "line 2: pgd10 = 'oops' is not a number"),
        (CLEAN.replace("0.537", "0,537"), "line 2: has 7 cells"),
        (CLEAN.replace("0.537", "-0.5"), "not an accuracy"),
        (IN_PERCENT.replace("80,", "180,"), "line 4: clean = 180 is not an accuracy"),
        (CLEAN.replace("0.762", "76.2%"), "line 3: clean = '0.6985' has no % sign"),
        ("method,clean,pgd10\na,80,0.5\n", "pgd10 never exceeds 1"),
        ("method;clean;train_seconds\na;80;1,234\n", "decimal mark or a thousands separator"),
        (CLEAN + "fgsm_at,8/255,0,0.1,0.1,1\n", "different results for method fgsm_at"),
        (CLEAN + "Mean,,,0.7,0.5,2000\n", "line 5: has no seed"),
        ("method,clean,Clean\na,1,1\n", "two columns named 'clean'"),
        ("method,clean,outcome\na,1,finishd\n", "Did you mean 'finished'"),
        ("method,clean\n", "has no runs"),
        ("", "no header row"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, text, message):
    with pytest.raises(blacksmith.InputError, match=message):
        table(tmp_path, text)


def test_accents_as_macos_stores_them_name_the_same_method(tmp_path):
    assert "é,clean,50.0," in table(tmp_path, "method,clean\né,0.4\ne\u0301,0.6\n")


def test_the_unit_settles_an_ambiguous_file(tmp_path):
    assert "a,pgd10,0.5," in table(tmp_path, "method,clean,pgd10\na,80,0.5\n", unit="percent")


def test_a_run_given_twice_counts_once_across_files(tmp_path):
    expected = table(tmp_path, CLEAN)
    pd.read_csv(tmp_path / "runs.csv").head(2).to_parquet(tmp_path / "part.parquet")
    sources = [tmp_path / name for name in ("part.parquet", "runs.csv", "runs.csv")]
    assert blacksmith.report(*sources, format="csv") == expected


def test_a_report_of_two_sweeps_has_a_sweep_file_for_each(sweep, tmp_path):
    search = shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "search")
    page = command("report", sweep, search, "--format", "html").out
    for text, folder in zip(
        re.findall(r"<pre>(.*?)</pre>", page, re.S), (sweep, search), strict=True
    ):
        (tmp_path / "again.yaml").write_text(html.unescape(text))
        assert read_sweep(tmp_path / "again.yaml", ()).base == SweepFolder.at(folder).sweep.base
