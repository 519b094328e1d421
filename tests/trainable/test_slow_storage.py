"""Storage that is slow, or that fails for a while."""

import errno
import threading

import pytest

from tests.support import finish, last_weights, open_run, tiny
from trainable.errors import StorageError, StorageFull
from trainable.run.trainer import Trainer
from trainable.storage.run_folder import RunFolder
from trainable.storage.store import Store


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("trainable.storage.store.time.sleep", taken.append)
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
