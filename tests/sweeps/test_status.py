"""`blacksmith status`, and the time left that it shows."""

import re
import threading

import blacksmith
from blacksmith.common.storage.record import Record
from blacksmith.common.storage.store import Store
from blacksmith.sweeps.storage.locking import driver_lock
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from tests.support import GRID, command


def test_the_time_left_is_the_work_left_over_the_runs_at_once(tmp_path, monkeypatch):
    with blacksmith.open_sweep(GRID, out=tmp_path) as opened:
        queue, launch = opened.queue, opened.state.launch
        first, second = queue.next_run(), queue.next_run()
        opened.state.start(first)
        opened.state.start(second)

        def arrives(run, epoch, at):
            with monkeypatch.context() as patch:
                patch.setattr("time.monotonic", lambda: at)
                queue.note_epoch(run.id, {"epoch": epoch})
            return launch.seconds_left

        assert arrives(first, 0, at=0) is None
        assert arrives(first, 1, at=10) == 10 * 10  # of 4 runs with 3 epochs each
        assert arrives(second, 0, at=12) == 9 * 10 / 2


def test_watch_shows_the_time_left_and_ends_with_the_launch(sweep, monkeypatch):
    run = SweepFolder.at(sweep).runs()[0]
    run.folder.commit(Record(history=run.record.history[:1]))
    is_held, has_looked = threading.Event(), threading.Event()

    def launch():
        with driver_lock(Store.at(sweep)) as held:
            held.seconds_left = 400
            held.announce()
            is_held.set()
            has_looked.wait(60)

    driver = threading.Thread(target=launch)
    driver.start()
    is_held.wait(60)
    monkeypatch.setattr(
        "blacksmith.sweeps.commands.status.time.sleep", lambda _: (has_looked.set(), driver.join())
    )
    first, second, *_ = command("status", sweep, "--watch").out.splitlines()
    assert re.match(r"sweep: running\. .* About 0:06:40 of training left", first)
    assert second.startswith("sweep: stopped; run it again")
