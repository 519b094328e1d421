"""`resources.gpu: auto`. Ray's GPU is only declared, and its processes compute on the CPU."""

import json
from dataclasses import replace

import pytest

import blacksmith
from blacksmith.sweeps.execution import cluster, packing, ray_session
from blacksmith.sweeps.execution.packing import best_count
from tests.support import command, sweep_file, tiny


@pytest.mark.parametrize(
    ("busy_share", "most", "expected"),
    [
        (1.0, 8, 1),
        (0.95, 8, 1),
        (0.5, 8, 2),
        (0.3, 8, 4),
        (0.01, 99, 8),
        (0.01, 5, 5),
        (0.01, 1, 1),
    ],
)
def test_runs_are_added_until_they_fill_the_gpu_or_reach_a_limit(busy_share, most, expected):
    """One run keeps the GPU busy for that share of its time."""
    assert best_count(lambda count: max(1, count * busy_share), most) == expected


def test_without_a_gpu_it_means_the_cpu(tmp_path):
    file = sweep_file(tmp_path, base=tiny(), resources={"gpu": "auto"})
    assert command("run", file, "--out", tmp_path / "out", "--dry-run").code == 0
    refused = command("run", file, "resources.gpu=all", "--out", tmp_path / "out", "--dry-run")
    assert (refused.code, refused.err.count("resources.gpu")) == (2, 1)
    assert "auto" in refused.err


@pytest.mark.slow
def test_a_sweep_is_timed_once_and_its_runs_share_the_gpu(tmp_path, monkeypatch):
    allocate = cluster.allocate
    monkeypatch.setattr(cluster, "allocate", lambda *args: replace(allocate(*args), device="cpu"))
    monkeypatch.setattr(ray_session, "_own_share", lambda _: {"num_cpus": 2, "num_gpus": 1})
    monkeypatch.setattr(packing, "_WINDOW_SECONDS", 0.1)
    monkeypatch.setattr(packing, "_LEAST_GAIN", 0)  # so that no time decides the test
    out = tmp_path / "out"
    file = sweep_file(tmp_path, base=tiny(), seeds=[0, 1], evaluate=[], resources={"gpu": "auto"})
    with blacksmith.ray_session():
        first = command("run", file, "--out", out)
        again = command("run", file, "seeds=[0,1,2]", "--out", out)
    assert (first.code, again.code) == (0, 0), first.err + again.err
    assert ("timing its cells" in first.err, "timing its cells" in again.err) == (True, False)
    assert "resources.gpu=auto is 0.5 here" in again.err
    assert list(json.loads((out / "gpu-packing.json").read_text()).values()) == [2]
    assert blacksmith.load(out).runs["shared_gpu"].all()
