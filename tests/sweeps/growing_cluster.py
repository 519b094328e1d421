"""A head without CPUs, whose autoscaler starts workers on this machine through Ray's fake provider.

It prints its address. It may start no worker until it has read a line.
"""

import json
import os
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

os.environ |= {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "0"}
os.environ["AUTOSCALER_UPDATE_INTERVAL_S"] = "1"

import psutil
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID
from ray.cluster_utils import Cluster

from blacksmith.sweeps.execution.ray_session import keep_to_this_machine

with socket.create_server(("127.0.0.1", 0)) as server:
    PORT = server.getsockname()[1]
FILE = Path(sys.argv[1]) / "autoscaler.yaml"


def allow_workers(count):
    """The autoscaler reads its file again at each update."""
    switches = ("disable_node_updaters", "disable_launch_config_check", "use_node_id_as_ip")
    provider = {"type": "fake_multinode", "gcs_address": f"127.0.0.1:{PORT}"}
    config = {
        "cluster_name": "growing",
        "max_workers": count,
        "provider": provider | dict.fromkeys(switches, True),
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": count},
        },
        "upscaling_speed": 1.0,
        "idle_timeout_minutes": 5,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    steps = "initialization setup head_setup worker_setup head_start_ray worker_start_ray"
    config |= {f"{step}_commands": [] for step in steps.split()}
    FILE.with_suffix(".new").write_text(json.dumps(config))
    FILE.with_suffix(".new").replace(FILE)


def end(process):
    with suppress(psutil.NoSuchProcess):
        process.kill()


with ExitStack() as stack:
    keep_to_this_machine(stack)
    allow_workers(0)
    head = {
        "num_cpus": 0,
        "include_dashboard": False,
        "gcs_server_port": PORT,
        "autoscaling_config": str(FILE),
        "no_monitor": False,
        "env_vars": {"RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID},
    }
    cluster = Cluster(initialize_head=True, head_node_args=head)
    stack.callback(cluster.shutdown)
    print(cluster.address, flush=True)
    for _ in sys.stdin:
        allow_workers(1)
    # The autoscaler's nodes would outlive the head.
    for process in psutil.Process().children(recursive=True):
        stack.callback(end, process)
