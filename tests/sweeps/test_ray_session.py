"""The embedded Ray keeps to this machine by itself, and learns no credentials."""

import ipaddress
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from blacksmith.sweeps.execution.ray_session import ray_session
from tests.support import ROOT


def test_it_listens_on_loopback_and_starts_no_dashboard(monkeypatch, tmp_path):
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    with ray_session(None) as is_own:
        processes = psutil.Process().children(recursive=True)
        commands = [" ".join(process.cmdline()) for process in processes]
        sockets = [c for p in processes for c in p.net_connections("tcp") if c.status == "LISTEN"]
        assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    assert is_own
    assert any("gcs_server" in command for command in commands)
    # That process asks cloud metadata addresses. If Ray renames what starts it, this fails.
    assert not any("dashboard/dashboard.py" in command for command in commands)
    addresses = [ipaddress.ip_address(one.laddr.ip.removeprefix("::ffff:")) for one in sockets]
    assert addresses
    assert all(address.is_loopback for address in addresses)
    assert "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER" not in os.environ


def test_rays_list_of_jobs_holds_no_credentials():
    program = """
from blacksmith.sweeps.execution.ray_session import ray_session
with ray_session(None):
    import ray
    print(ray._private.state.jobs())
"""
    command = [sys.executable, "-c", program, "s3://me:hunter2@bucket/a"]
    jobs = subprocess.check_output(command, text=True)
    assert ("s3://bucket/a" in jobs, "hunter2" in jobs) == (True, False)


@pytest.mark.slow
def test_one_program_can_use_two_clusters_with_different_tokens():
    program = """
import os
from blacksmith.sweeps.execution.ray_session import ray_session
for token in ("a" * 64, "b" * 64):
    os.environ["RAY_AUTH_TOKEN"] = token
    with ray_session(None):
        import ray
        print(ray.get(ray.remote(lambda: os.environ["RAY_AUTH_TOKEN"][0]).remote()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["a", "b"]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU sets")
def test_it_keeps_to_a_batch_job_s_cpus_gpus_and_long_tmpdir(tmp_path):
    program = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from blacksmith.sweeps.execution.ray_session import ray_session
with ray_session(None):
    import ray
    offered = ray.cluster_resources()
    print(offered["CPU"], "GPU" in offered, os.environ["RAY_TMPDIR"])
"""
    (long := tmp_path / ("t" * 100)).mkdir()
    environment = os.environ | {"TMPDIR": str(long), "CUDA_VISIBLE_DEVICES": "-1"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    cpus, has_gpu, short = printed.split()
    assert (cpus, has_gpu, Path(short).exists()) == ("1.0", "False", False)


def test_ray_still_has_the_private_names_that_we_touch(local_ray):
    from blacksmith.sweeps.execution import ray_private

    with (
        ray_private.loopback_only(),
        ray_private.no_dashboard(),
        ray_private.command_line_redacted(),
    ):
        assert ray_private.was_started_here()
        assert ray_private.counted_cpus() >= 1


def test_a_private_name_that_ray_has_moved_is_a_loud_error(monkeypatch):
    from blacksmith.sweeps.execution import ray_private

    monkeypatch.delattr(ray_private.node.Node, "start_api_server")
    with (
        pytest.raises(RuntimeError, match=r"no Node\.start_api_server"),
        ray_private.no_dashboard(),
    ):
        pass


def test_no_other_module_names_a_private_part_of_ray():
    sources = [
        file for package in ("sweeps", "trainable") for file in (ROOT / package).rglob("*.py")
    ]
    private = [file.name for file in sources if re.search(r"ray[\w.]*\._\w", file.read_text())]
    assert private == ["ray_private.py"]
