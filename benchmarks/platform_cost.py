"""What Ray Tune and MLflow add to the runs themselves, and how soon the command answers."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from benchmarks.timing import Scale, interleaved, show, spread

COMMAND = str(Path(sys.executable).with_name("blacksmith"))
# Trains and tests each seed that it is given, and prints when the first could start.
BARE = """
import json, sys, time
from blacksmith.sweeps.commands.train import train
from blacksmith.trainable.data.published import Digits
Digits(name="digits").read()
print(time.time())
for seed in sys.argv[3:]:
    train(json.loads(sys.argv[1]) | {"seed": seed}, out=f"{sys.argv[2]}/{seed}", device="cpu")
"""


def help_text(scale: Scale) -> None:
    print("blacksmith --help")
    seconds = interleaved({"": lambda: subprocess.check_output([COMMAND, "--help"])}, scale)
    show("wall time", spread(seconds[""], " s"))


def sweep(scale: Scale) -> None:
    cores = len(os.sched_getaffinity(0))
    seeds, epochs = list(range(1 if scale.tiny else 4 * cores)), 1 if scale.tiny else 20
    base = {"data": "digits", "model": "small_cnn", "method": "pgd_at", "epsilon": 0.2}
    base |= {"epochs": epochs, "precision": "fp32"}
    print(f"A sweep of {len(seeds)} runs on {cores} cores, against bare processes")
    starts, overheads, ends, run_seconds = [], [], [], []
    for _ in range(-(-scale.rounds // 3)):
        with tempfile.TemporaryDirectory() as scratch:
            bare = _bare(base, seeds, cores, Path(scratch))
            start, work, end = _swept(base, seeds, Path(scratch))
        starts.append(start)
        overheads.append(100 * ((work + end) / bare - 1))
        ends.append(end)
        run_seconds.append(bare * min(cores, len(seeds)) / len(seeds))
    show("a run", spread(run_seconds, " s", 0))
    show("start-up, until the first epoch begins", spread(starts, " s", 1))
    show("time added after start-up", spread(overheads, "%", 1))
    show("of which after the last epoch: tests, report, MLflow", spread(ends, " s", 1))


def _bare(base: dict, seeds: list[int], cores: int, scratch: Path) -> float:
    def worker(first: int) -> float:
        command = [
            sys.executable,
            "-c",
            BARE,
            json.dumps(base),
            scratch,
            *map(str, seeds[first::cores]),
        ]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        return float(subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL))

    with ThreadPoolExecutor(cores) as pool:
        ready = min(pool.map(worker, range(min(cores, len(seeds)))))
    return time.time() - ready


def _swept(base: dict, seeds: list[int], scratch: Path) -> tuple[float, float, float]:
    """Seconds before the first epoch, from there to the end of the last, and after that."""
    sweep = {"base": base, "seeds": seeds, "resources": {"gpu": 0}}
    (scratch / "cost.yaml").write_text(json.dumps(sweep))
    launched = time.time()
    subprocess.run(
        [COMMAND, "run", scratch / "cost.yaml", "--out", scratch / "sweep"],
        check=True,
        capture_output=True,
    )
    ended, epochs = time.time(), pd.read_parquet(scratch / "sweep/epochs.parquet")
    first = (epochs["timestamp"] - epochs["train_seconds"] - epochs["probe_seconds"]).min()
    return first - launched, epochs["timestamp"].max() - first, ended - epochs["timestamp"].max()
