"""The pool of testing actors, on a Ray with two GPUs that are only declared."""

import itertools
import os
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from blacksmith.common.storage.launch import Launch
from blacksmith.common.storage.store import Store
from blacksmith.sweeps.console import Console
from blacksmith.sweeps.execution import ray_session
from blacksmith.sweeps.execution.evaluation import Job


@pytest.fixture(scope="module")
def two_gpus():
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
        patch.setattr(ray_session, "_own_share", lambda _: {"num_cpus": 2, "num_gpus": 2})
        stack.enter_context(ray_session.ray_session(None))
        yield


@pytest.fixture
def measure(two_gpus, tmp_path, monkeypatch):
    """Takes pairs of a run and what its chunk does. Gives the errors, and what each actor saw."""
    from blacksmith.sweeps.execution import cluster, testers

    log = tmp_path / "log"

    class Noting:
        def __init__(self, *_):
            pass

        def measure_or_exit(self, run, chunk, _, is_first_try):
            with log.open("a") as file:
                print(os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"], run, file=file)
            while chunk.attack == "meet" and len({*log.read_text().split()[::3]}) < 2:
                time.sleep(0.05)
            if chunk.attack == "raise":
                raise RuntimeError("CUDA error")
            if chunk.attack == "die once" and is_first_try:
                os._exit(1)

    def measured(chunks, slots):
        monkeypatch.setattr(testers, "Tester", Noting)
        allocation = cluster.Allocation(1, 1, "gpu", slots, 60)
        notice = cluster.WaitNotice(allocation, Console())
        pool = testers.TesterPool(None, allocation, Launch.begin(Store.at(tmp_path)), notice)
        jobs = [
            Job(SimpleNamespace(run_id=run), run, SimpleNamespace(attack=does))
            for run, does in chunks
        ]
        endings = dict(pool.measure(jobs))
        seen = [line.split() for line in log.read_text().splitlines()]
        return [endings[job] for job in jobs], seen

    return measured


def test_each_actor_keeps_a_visible_gpu_and_takes_a_run_s_chunks_in_a_row(measure):
    errors, seen = measure([(run, "meet") for _ in range(5) for run in "abcd"], slots=2)
    assert errors == [None] * 20
    assert sorted(gpu for _, gpu in {(process, gpu) for process, gpu, _ in seen}) == ["5", "7"]
    loads = 0
    for process in {line[0] for line in seen}:
        runs = [run for one, _, run in seen if one == process]
        loads += len(list(itertools.groupby(runs)))
    assert loads <= 4 + 1  # in the end, both share the last run


def test_a_dead_actor_s_chunk_is_tried_again_and_an_error_ends_its_process(measure):
    chunks = [("a", "die once"), ("b", "raise"), ("b", "raise"), ("b", "pass")]
    errors, seen = measure(chunks, slots=1)
    assert [str(error) for error in errors] == ["None", "CUDA error", "CUDA error", "None"]
    assert sorted(run for _, _, run in seen) == ["a", "a", "b", "b", "b", "b"]
    # Each error ended its process. The chunk that was tried again, without graphs, ended the test.
    assert len({process for process, _, run in seen if run == "b"}) >= 3
