"""One run, from its first epoch to its outcome, and what survives faults on the way."""

import errno
import json
from pathlib import Path

import pytest
import torch

import blacksmith
from blacksmith.common.errors import InputError, StorageError, Superseded
from blacksmith.common.storage.launch import Launch
from blacksmith.common.storage.record import Record, StoredFile, Weights
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.storage.store import Store
from blacksmith.trainable.run import selection
from tests.support import COLLAPSING, finish, last_weights, open_run, tiny


def test_a_vit_s_epoch_has_every_column(tmp_path):
    settings = tiny(model="small_vit", method="blacksmith", average_decay=0.9, epsilon_ramp=0.5)
    row = open_run(tmp_path, settings).advance()
    positive = "gamma_star lr forge_lr forge_rate train_seconds probe_seconds peak_memory_gb"
    assert all(row[column] > 0 for column in positive.split())
    assert {"val_clean", "val_fgsm", "val_pgd", "val_avg_pgd", "backward_passes"} <= set(row)
    assert row["train_epsilon"] == pytest.approx(0.1 * (2 / 9) / 0.5)


def test_the_seed_alone_fixes_training(tmp_path):
    changes = {"a": {}, "probe": {"probe": {"steps": 5, "size": 7}}, "seed": {"seed": 1}}
    for number, (name, change) in enumerate(changes.items()):
        torch.manual_seed(number)
        finish(open_run(tmp_path / name, tiny(**change)))
    assert last_weights(tmp_path / "a") == last_weights(tmp_path / "probe")
    assert last_weights(tmp_path / "a") != last_weights(tmp_path / "seed")


def test_a_final_run_keeps_its_weights_and_drops_its_resume_state(tmp_path):
    record = finish(open_run(tmp_path, tiny(method="fgsm_pgi")))
    best = max(record.history, key=lambda row: (row["val_pgd"], row["val_clean"]))
    assert record.selected_weights.epoch == best["epoch"]
    kept = {weights.file.name for weights in record.weights.values()}
    assert {file.name for file in tmp_path.glob("*.safetensors")} == kept
    model = blacksmith.load_model(tmp_path)
    assert not model.training
    assert model(torch.rand(2, 1, 8, 8)).shape == (2, 10)


def test_the_better_of_raw_and_averaged_weights_is_kept(tmp_path):
    settings = tiny(average_decay=0.7, schedule="constant", optimizer={"lr": 0.5}, epochs=6)
    run, kinds = open_run(tmp_path, settings), set()
    while not run.record.is_final:
        row, last = run.advance(), run.record.weights["last"]
        raw, averaged = (
            (row[f"{of}_short_cascade"], row[f"{of}_clean"]) for of in ("val", "val_avg")
        )
        assert last.averaged == (averaged > raw)
        assert (last.val_short_cascade, last.val_clean) == max(averaged, raw)
        kinds.add(last.averaged)
    assert kinds == {True, False}


@pytest.mark.slow
def test_stop_continue_and_rescue_on_a_real_collapse(tmp_path):
    stopped, continued = (
        finish(open_run(tmp_path / policy, COLLAPSING | {"on_collapse": policy}))
        for policy in ("stop", "continue")
    )
    fall = stopped.collapse_epoch
    assert (stopped.outcome, len(stopped.history)) == ("collapsed", fall + 1)
    assert (continued.outcome, continued.collapse_epoch, len(continued.history)) == (
        "collapsed",
        fall,
        15,
    )
    assert continued.history[-1]["val_pgd"] < 0.05 < 0.15 < continued.selected_weights.val_pgd
    assert continued.weights["best_before_collapse"].epoch < fall

    rescuing = COLLAPSING | {"on_collapse": "rescue"}
    while not (run := open_run(tmp_path / "rescue", rescuing)).record.is_final:
        run.advance()
    rescued = run.record
    assert rescued.outcome == "finished"
    assert rescued.rescues[0].epoch == fall
    gone_back_to = rescued.history[rescued.rescues[0].first - 1]
    assert gone_back_to["val_pgd"] == stopped.selected_weights.val_pgd
    assert (
        rescued.history[fall + 1]["forward_passes"] == 1.5 * rescued.history[fall]["forward_passes"]
    )
    assert rescued.history[-1]["schedule_epoch"] == 14
    assert rescued.history[-1]["val_pgd"] > 0.15


def test_a_rescue_gives_up_after_its_tries(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "blacksmith.trainable.run.run.has_collapsed", lambda history, *_: len(history) == 2
    )
    monkeypatch.setattr("blacksmith.trainable.run.run.could_collapse", lambda *_: True)
    method = {"name": "blacksmith", "forge_rate": 0.2}
    settings = tiny(model="small_vit", method=method, on_collapse="rescue", rescue={"tries": 2})
    record = finish(open_run(tmp_path, settings))
    assert (record.outcome, len(record.rescues), record.collapse_epoch) == ("collapsed", 2, 3)
    assert [row["forge_rate"] for row in record.history] == [0.2, 0.2, 0.6, 0.6]


@pytest.mark.parametrize(
    ("late_score", "selected"), [(0.03, "best_before_collapse"), (0.5, "best")]
)
def test_a_best_after_a_collapse_must_win_under_a_stronger_attack(late_score, selected):
    def weights(epoch, pgd):
        file = StoredFile(name=str(epoch), size=0, crc32=0)
        return Weights(file=file, epoch=epoch, averaged=False, val_clean=0.8, val_pgd=pgd)

    kept = {"best_before_collapse": weights(1, 0.45), "best": weights(9, 0.49)}
    record = Record(weights=kept, selected="best", collapse_epoch=2)
    selection.confirm(record, lambda tried: late_score if tried.epoch == 9 else 0.4)
    assert record.selected == selected


@pytest.mark.parametrize(("confirm", "count"), [(True, 2), (False, 0)])
def test_that_confirmation_runs_in_a_real_run_unless_it_is_off(
    tmp_path, monkeypatch, confirm, count
):
    monkeypatch.setattr(
        "blacksmith.trainable.run.run.has_collapsed", lambda history, *_: len(history) == 2
    )
    settings = tiny(on_collapse="continue", epochs=8, confirm_after_collapse=confirm)
    record = finish(open_run(tmp_path, settings))
    assert len(record.confirmation) == count
    assert all(score <= record.weights[key].val_pgd for key, score in record.confirmation.items())


@pytest.mark.parametrize("method", ["fgsm_rs", "nu_at"])
def test_a_diverged_run_counts_at_its_last_finite_weights(tmp_path, method):
    settings = tiny(method=method, optimizer={"lr": 1e30}, schedule="constant")
    assert finish(open_run(tmp_path, settings)).outcome == "diverged"
    assert all(weight.isfinite().all() for weight in blacksmith.load_model(tmp_path).parameters())


def test_the_precision_is_kept_on_resume(tmp_path, monkeypatch):
    for has_bf16 in (True, False):
        monkeypatch.setattr(
            "blacksmith.trainable.runtime.hardware.has_bf16", lambda _, has=has_bf16: has
        )
        run = open_run(tmp_path, tiny(precision="auto"))
        run.advance()
        assert run.record.precision == "bf16"
    assert finish(open_run(tmp_path / "new", tiny(precision="auto"))).precision == "fp32"


@pytest.mark.parametrize("pattern", ["raw-0001-*", "training-0001-*", "manifest-000001-*"])
def test_a_checkpoint_that_was_cut_short_costs_one_epoch(tmp_path, pattern):
    finish(open_run(tmp_path / "whole", tiny()))
    run = open_run(tmp_path / "cut", tiny())
    run.advance(), run.advance()
    (file,) = (tmp_path / "cut").glob(pattern)
    file.write_bytes(file.read_bytes()[:50])
    resumed = open_run(tmp_path / "cut", tiny())
    assert len(resumed.record.history) == 1
    assert pattern.startswith("manifest") or f"{file.name} is damaged" in resumed.warnings[0]
    finish(resumed)
    assert last_weights(tmp_path / "cut") == last_weights(tmp_path / "whole")


@pytest.mark.parametrize("writes_that_fit", [0, 1, 2])
def test_a_disk_that_fills_at_any_write_leaves_the_last_good_state(
    tmp_path, monkeypatch, writes_that_fit
):
    run, write, writes = open_run(tmp_path, tiny()), Path.write_bytes, []
    run.advance()

    def filling(file, content):
        writes.append(write(file, content if len(writes) < writes_that_fit else content[:9]))
        if len(writes) > writes_that_fit:
            raise OSError(errno.ENOSPC, "full")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", filling)
        with pytest.raises(StorageError, match=r"cannot write .*No space left"):
            run.advance()
    resumed = open_run(tmp_path, tiny())
    assert (len(resumed.record.history), resumed.warnings) == (1, [])


def test_a_later_launch_fences_off_an_earlier_one_s_workers(tmp_path):
    store = Store.at(tmp_path)
    old = RunFolder(store / "run", Launch.begin(store))
    old.commit(Record())
    Launch.begin(store)
    with pytest.raises(Superseded):
        old.commit(Record(outcome="finished"))
    assert old.record().outcome == "unfinished"


def test_a_torn_read_is_not_damage(tmp_path, monkeypatch):
    reads = iter([b'{"id": 1}}', b'{"id": 1}', b"{", b"{"])
    monkeypatch.setattr(Store, "read", lambda *_: next(reads))
    assert Store.at(tmp_path).read_as("launch.json", json.loads) == {"id": 1}
    with pytest.raises(StorageError, match="is damaged"):
        Store.at(tmp_path).read_as("launch.json", json.loads)


def test_a_later_format_is_refused(tmp_path):
    folder = RunFolder(Store.at(tmp_path))
    folder.commit(Record(format=2))
    with pytest.raises(InputError, match="Upgrade"):
        folder.record()
