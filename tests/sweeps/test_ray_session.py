"""The embedded Ray keeps to this machine by itself, and learns no credentials."""

import ipaddress
import os
import subprocess
import sys

import psutil

from sweeps.execution.ray_session import ray_session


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
from sweeps.execution.ray_session import ray_session
with ray_session(None):
    import ray
    print(ray._private.state.jobs())
"""
    command = [sys.executable, "-c", program, "s3://me:hunter2@bucket/a"]
    jobs = subprocess.check_output(command, text=True)
    assert ("s3://bucket/a" in jobs, "hunter2" in jobs) == (True, False)
