"""Runs of release 0.1 are tabled with later runs wherever they are the same."""

import re
import shutil
from dataclasses import replace

from blacksmith.sweeps.storage.frames import setting_columns
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.trainable.run.settings import parse_settings
from tests.support import ROOT, command


def test_an_old_run_that_selected_a_constant_epoch_shares_no_mean(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "stored")
    run = next(run for run in SweepFolder.at(folder).runs() if run.entry.run_id.startswith("310e"))
    run.record.history[-1]["val_clean"] = 0.9
    run.folder.commit(run.record)
    text = command("report", folder).out
    assert re.search(r"tuned +PGD alone .* 1/1 ", text)


def test_a_run_of_the_first_release_states_every_setting_that_a_new_one_does():
    """Or else its seeds and later seeds of the same recipe would be tabled apart."""
    for run in SweepFolder.at(ROOT / "tests/stored/format-1").runs():
        today = parse_settings(run.settings).model_dump(mode="json")
        twin = replace(run, description=run.description.model_copy(update={"settings": today}))
        stated = {key: value for key, value in setting_columns(twin).items() if value is not None}
        assert stated.items() <= setting_columns(run).items()
