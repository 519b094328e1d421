"""A real two-node Ray cluster on loopback. Prints its address, and kills a node for each line."""

import sys
from contextlib import ExitStack

from ray.cluster_utils import Cluster

from blacksmith.sweeps.execution.ray_session import keep_to_this_machine

with ExitStack() as stack:
    keep_to_this_machine(stack)
    cluster = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False}
    )
    stack.callback(cluster.shutdown)
    worker = cluster.add_node(num_cpus=1, num_gpus=int(sys.argv[1]))
    print(cluster.address, flush=True)
    for _ in sys.stdin:
        cluster.remove_node(worker, allow_graceful=False)
        print("killed", flush=True)
