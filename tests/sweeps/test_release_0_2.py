"""What release 0.2 added to format 1 opens whole. Never write this fixture again."""

import shutil

import pandas as pd
import pytest

import blacksmith
from blacksmith.common.yaml_text import load_yaml
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from tests.support import ROOT, grid_without_ray

pytestmark = pytest.mark.plots


def test_own_code_l2_and_a_parent_report_load_and_resume(tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored/format-1-release-0.2", tmp_path / "stored")
    folder = stored / "sweep"
    columns = ["dataset", "norm", "metric", "mean", "n"]
    expected = pd.read_csv(stored / "expected.csv")[columns]
    pd.testing.assert_frame_equal(blacksmith.summarize(folder)[columns], expected)

    before = {run.entry.run_id: run.record.history for run in SweepFolder.at(folder).runs()}
    assert sorted(map(len, before.values())) == [1, 3, 3]
    first = folder / "runs" / next(iter(before))
    images, labels = blacksmith.load_test_data(first)
    blacksmith.trust(folder)
    right = blacksmith.load_model(first)(images).argmax(1) == labels
    assert int(right.sum()) / 40 == blacksmith.load(folder).runs["clean"][0]

    (code,) = folder.glob("code/*/own.py")
    text = SweepFolder.at(folder).text().replace("/tmp/example/own.py", str(code))
    keys = load_yaml(text.replace("/tmp/example/stored", str(stored)), "the stored sweep")
    runs = grid_without_ray(keys, folder).runs
    after = {run.entry.run_id: run.record.history for run in SweepFolder.at(folder).runs()}
    assert all(after[run_id][: len(history)] == history for run_id, history in before.items())
    assert runs["darken"].notna().tolist() == [True] * 3
