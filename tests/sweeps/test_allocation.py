"""What a run gets, on clusters that are only described."""

import json

import pytest

from blacksmith.common.errors import InputError
from blacksmith.common.yaml_text import load_yaml
from blacksmith.sweeps.execution import cluster, nodes
from blacksmith.sweeps.sweep_file.schema import Resources
from tests.support import ROOT


@pytest.fixture
def joined(monkeypatch, tmp_path):
    """Gives the live nodes these resources."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(nodes.ray_private, "was_started_here", lambda: False)

    def with_nodes(*resources):
        monkeypatch.setattr(nodes, "live_nodes", lambda: [{"Resources": one} for one in resources])

    return with_nodes


def test_the_autoscaler_s_file_decides_though_no_worker_is_up(joined, tmp_path):
    joined({"CPU": 4})
    config = load_yaml((ROOT / "cluster.yaml").read_text(), "cluster.yaml")
    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
    allocation = cluster.allocate(Resources())
    assert (allocation.gpu, allocation.device, allocation.slots) == (1, "gpu", 8)
    assert cluster.allocate(Resources(gpu=0.25, cpu=4)).slots == 16
    assert cluster.allocate(Resources(), parallel=3).slots == 3
    with pytest.raises(InputError, match="no node could ever hold a run of cpu 9"):
        cluster.allocate(Resources(cpu=9))


def test_unknown_limits_refuse_and_cap_nothing(joined):
    joined({"CPU": 0}, {"CPU": 2})
    allocation = cluster.allocate(Resources(cpu=64, gpu=1))
    assert allocation.slots > allocation.most_waiting > 2
    assert cluster.guessed_gpu_warning(Resources(gpu=1), allocation) is None
    assert "resources.gpu=1" in cluster.guessed_gpu_warning(
        Resources(), cluster.allocate(Resources())
    )


def test_a_mac_trains_one_run_at_a_time_on_its_gpu_unless_told_otherwise(joined, monkeypatch):
    joined({"CPU": 10, "GPU": 1, "accelerator_type:M2": 1})
    monkeypatch.setattr(nodes.ray_private, "was_started_here", lambda: True)
    allocations = [cluster.allocate(resources) for resources in (Resources(), Resources(gpu=0))]
    assert [(one.device, one.slots) for one in allocations] == [("gpu", 1), ("cpu", 10)]


def test_a_run_that_is_granted_no_gpu_takes_none_on_a_node_that_comes_later(joined):
    joined({"CPU": 4})
    assert cluster.allocate(Resources()).device == "cpu"
