"""A fast drop of the alignment calls the probe within the epoch, and only the probe stops a run."""

import random

import pytest
import torch

from blacksmith.trainable.collapse.alarm import Alarm
from blacksmith.trainable.methods.fgsm import Fgsm
from blacksmith.trainable.run.assets import Assets
from tests.support import COLLAPSING, finish, last_weights, open_run

ASSETS = Assets()
HEALTHY = COLLAPSING | {"epsilon": 0.08, "epochs": 3, "batch_size": 32, "probe": {"steps": 4}}
DROP_EPOCH = 2
DROP_BATCH = 10


def alarms_for(alignments, earlier_level=None):
    alarm = Alarm(earlier_level, probe_confirms=lambda: False)
    for alignment in alignments:
        alarm.see(alignment)
    return alarm.count


def test_what_rings():
    noise = random.Random(0)
    assert alarms_for([noise.gauss(0.5, 0.05) for _ in range(2000)]) == 0
    assert alarms_for([0.9] * 20 + [0.0] + [0.9] * 20) == 0
    assert alarms_for([0.12] * 20 + [0.05] * 20) == 0
    assert alarms_for([0.9] * 20 + [0.45] * 20) == 1
    assert alarms_for([0.4] * 20, earlier_level=0.9) == 1
    assert alarms_for(([0.9] * 20 + [0.0] * 20) * 10) == 4


@pytest.fixture
def drop(monkeypatch):
    """From one batch on, the alignment reads 0. The weights are lost too if `is_real` is set."""
    honest_step = Fgsm.step
    state = {"is_real": False}

    def step(method, batch):
        honest_step(method, batch)
        if (batch.epoch, batch.number) >= (DROP_EPOCH, DROP_BATCH):
            method.engine.alignment.reading = torch.zeros(())
            if state["is_real"]:
                torch.nn.init.zeros_(method.engine.network.body.head.weight)

    monkeypatch.setattr(Fgsm, "step", step)
    return state


def test_an_alarm_alone_changes_nothing(tmp_path, drop):
    record = finish(open_run(tmp_path / "alarm", HEALTHY, ASSETS))
    deaf = HEALTHY | {"probe": {"steps": 4, "alarm": False}}
    assert "alarms" not in finish(open_run(tmp_path / "deaf", deaf, ASSETS)).history[DROP_EPOCH]
    assert record.outcome == "finished"
    assert record.history[DROP_EPOCH]["alarms"] >= 1
    assert last_weights(tmp_path / "alarm") == last_weights(tmp_path / "deaf")


def test_a_confirmed_collapse_ends_the_run_within_the_epoch(tmp_path, drop):
    drop["is_real"] = True
    record = finish(open_run(tmp_path, HEALTHY, ASSETS))
    last = record.history[-1]
    assert (record.outcome, record.collapse_epoch) == ("collapsed", DROP_EPOCH)
    assert DROP_BATCH < last["collapse_batch"] <= DROP_BATCH + 8
    assert last["forward_passes"] == 2 * (last["collapse_batch"] + 1)
    assert record.selected_weights.epoch < DROP_EPOCH
    assert record.alignment_parts[DROP_EPOCH][-1] is None


def test_under_continue_the_epoch_is_trained_in_full(tmp_path, drop):
    drop["is_real"] = True
    record = finish(open_run(tmp_path, HEALTHY | {"on_collapse": "continue"}, ASSETS))
    assert record.collapse_epoch == DROP_EPOCH
    assert "collapse_batch" in record.history[-1]
    assert record.history[-1]["forward_passes"] == record.history[0]["forward_passes"]


def test_a_rescue_begins_at_once(tmp_path, drop):
    drop["is_real"] = True
    record = finish(open_run(tmp_path, HEALTHY | {"on_collapse": "rescue"}, ASSETS))
    assert (record.outcome, len(record.rescues)) == ("finished", 1)
    assert record.history[DROP_EPOCH]["forward_passes"] < record.history[0]["forward_passes"]
