"""Files on disks and in buckets, also where those are slow or fail for a while."""

import errno
import threading
from types import SimpleNamespace
from unittest import mock

import pyarrow as pa
import pytest

import blacksmith
from blacksmith.common.errors import StorageError, StorageFull
from blacksmith.common.storage import store
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.storage.store import Store
from blacksmith.trainable.run.trainer import Trainer
from tests.support import finish, last_weights, open_run, tiny


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("blacksmith.common.storage.store.time.sleep", taken.append)
    return taken


def fail_writes(monkeypatch, number, times):
    write, left = Store._write_whole, [times]

    def failing(*arguments):
        left[0] -= 1
        if left[0] >= 0:
            raise OSError(number, "a fault")
        write(*arguments)

    monkeypatch.setattr(Store, "_write_whole", failing)


def test_a_passing_error_is_tried_again_after_growing_pauses(tmp_path, monkeypatch, pauses):
    fail_writes(monkeypatch, errno.ESTALE, times=4)
    Store.at(tmp_path).write("file", b"whole")
    assert (tmp_path / "file").read_bytes() == b"whole"
    assert (len(pauses), pauses) == (4, sorted(set(pauses)))


@pytest.mark.parametrize(
    ("number", "kind", "tries_again"),
    [
        (errno.EIO, StorageError, True),
        (errno.EACCES, StorageError, False),
        (errno.EDQUOT, StorageFull, False),
    ],
)
def test_one_that_lasts_is_raised(tmp_path, monkeypatch, pauses, number, kind, tries_again):
    fail_writes(monkeypatch, number, times=99)
    with pytest.raises(StorageError, match="cannot write") as raised:
        Store.at(tmp_path).write("file", b"")
    assert (raised.type, bool(pauses)) == (kind, tries_again)


def test_each_checkpoint_is_written_while_the_next_epoch_trains(tmp_path, monkeypatch):
    finish(open_run(tmp_path / "plain", tiny()))
    trained = [threading.Event() for _ in range(3)]
    train_epoch, write, events = Trainer.train_epoch, Store.write, []

    def noted_training(trainer, epoch, *others):
        row = train_epoch(trainer, epoch, *others)
        events.append(f"trained {epoch}")
        trained[epoch].set()
        return row

    def slow_write(store, name, content):
        if name.startswith(("raw-0000", "raw-0001")):  # these end only after the next epoch
            assert trained[int(name[4:8]) + 1].wait(60)
        write(store, name, content)
        events.append(name.partition("-")[0])

    run = open_run(tmp_path / "slow", tiny())
    monkeypatch.setattr(Trainer, "train_epoch", noted_training)
    monkeypatch.setattr(Store, "write", slow_write)
    for _ in range(3):
        run.advance(wait=False)
    checkpoint = ["raw", "training", "manifest"]
    overlapped = ["trained 0", "trained 1", *checkpoint, "trained 2", *checkpoint]
    assert events == [*overlapped, "raw", "manifest"]
    assert last_weights(tmp_path / "slow") == last_weights(tmp_path / "plain")


def test_a_write_that_fails_in_the_background_is_raised_and_commits_nothing(tmp_path, monkeypatch):
    run = open_run(tmp_path, tiny())
    run.advance()
    fail_writes(monkeypatch, errno.ENOSPC, times=1)
    run.advance(wait=False)
    with pytest.raises(StorageFull):
        run.advance(wait=False)
    assert len(RunFolder(Store.at(tmp_path)).last_intact_record()[0].history) == 1


def test_a_final_run_s_files_reach_the_disk_before_its_resume_state_goes(tmp_path, monkeypatch):
    synced = {}

    def note(descriptor):
        name = (tmp_path / f"/proc/self/fd/{descriptor}").resolve().name
        synced[name] = any(tmp_path.glob("training-*"))

    monkeypatch.setattr("os.fsync", note)
    blacksmith.train(tiny(), out=tmp_path)
    kept = [
        file.name for pattern in ("*.safetensors", "manifest-*") for file in tmp_path.glob(pattern)
    ]
    assert synced == dict.fromkeys([*kept, tmp_path.name], True)


def test_google_s_buckets_get_a_limit_on_their_retries_without_any_request():
    filesystem = store.Store.at("gs://anonymous@bucket/sweep").filesystem
    assert filesystem.__reduce__()[1][0]["retry_time_limit"].total_seconds() == 15


def test_a_mock_bucket_s_refusal_is_explained():
    refusing = SimpleNamespace(get_file_info=mock.Mock(side_effect=pa.ArrowInvalid("HTTP 400")))
    with pytest.raises(StorageError, match="cannot list gs://bucket/: HTTP 400"):
        store.Store(refusing, "bucket", "gs://").names()
