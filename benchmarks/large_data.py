"""python -m benchmarks.large_data FOLDER: a sweep on more images than it has memory for.

It writes about 2.3 times --gib to FOLDER, and starts two Ray nodes on this machine.
"""

import argparse
import io
import json
import os
import resource
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.platform_cost import COMMAND

SIDE = 64
GIB = 2**30
ROWS_IN_FILE = 10_000
TWO_NODES = Path(__file__).parents[1] / "tests/sweeps/two_nodes.py"


def generate(folder: Path, count: int) -> None:
    """Write Parquet files of small JPEG images, whose class is their brightest colour."""
    folder.mkdir(parents=True)
    draws = np.random.default_rng(count)
    sizes = {f"train-{start:08}": ROWS_IN_FILE for start in range(0, count, ROWS_IN_FILE)}
    for name, size in (sizes | {"test-0": 500}).items():
        labels = draws.integers(3, size=size)
        images = []
        for label in labels:
            pixels = draws.integers(128, size=(8, 8, 3), dtype=np.uint8)
            pixels[..., label] += 100
            Image.fromarray(pixels).resize((SIDE, SIDE)).save(file := io.BytesIO(), "JPEG")
            images.append({"bytes": file.getvalue()})
        pq.write_table(pa.table({"image": images, "label": labels}), folder / f"{name}.parquet")


def sweep_file(data: Path) -> Path:
    """Two runs of one epoch over all the images, with a network that costs little."""
    (data / "linear.py").write_text(
        "from torch import nn\n\n\ndef linear(num_classes):\n"
        f"    return nn.Sequential(nn.Flatten(), nn.Linear({3 * SIDE**2}, num_classes))\n"
    )
    base = {"data": {"name": "parquet", "path": ".", "val_size": 200}, "epochs": 1}
    base |= {"model": {"file": "linear.py", "name": "linear"}, "method": "fgsm_rs"}
    base |= {"epsilon": "4/255", "optimizer": {"lr": 0.001}}
    file = data / "sweep.yaml"
    file.write_text(json.dumps({"base": base, "seeds": [0, 1], "evaluate": ["pgd10"]}))
    return file


def planning_seconds(file: Path) -> tuple[float, bool]:
    """Return how long a dry run takes, and whether it decoded."""
    started = time.perf_counter()
    done = subprocess.run([COMMAND, "run", file, "--dry-run"], capture_output=True, check=True)
    return time.perf_counter() - started, b"decoding" in done.stderr


def private_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return process.memory_full_info().uss
    return 0


def train(file: Path, cache: Path) -> tuple[float, float]:
    """Return the peak private GiB of a run, and of all processes. Each node has its own cache."""
    with subprocess.Popen(
        [sys.executable, "-P", TWO_NODES, "0"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"BLACKSMITH_CACHE": str(cache)},
    ) as cluster:
        address = cluster.stdout.readline().strip()
        arguments = ["run", file, "--address", address, "--out", file.parent / "results"]
        driver = subprocess.Popen([COMMAND, *arguments])
        of_run = of_all = 0
        while driver.poll() is None:
            sizes = {child: private_bytes(child) for child in psutil.Process().children(True)}
            of_all = max(of_all, sum(sizes.values()))
            for child, size in sizes.items():
                with suppress(psutil.Error):
                    if "AdversarialTrainable" in " ".join(child.cmdline()):
                        of_run = max(of_run, size)
            time.sleep(1)
    if driver.returncode:
        sys.exit("the sweep failed")
    return of_run / GIB, of_all / GIB


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one")
    parser.add_argument("--gib", type=float, default=8, help="of the larger set's decoded images")
    parser.add_argument("--limit", type=float, default=3, help="GiB of data that a process may use")
    given = parser.parse_args()
    folder = given.folder.absolute()
    resource.setrlimit(resource.RLIMIT_DATA, (int(given.limit * GIB),) * 2)
    os.environ |= {
        "BLACKSMITH_CACHE": str(folder / "driver"),
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    least = ROWS_IN_FILE * max(1, round(given.gib * GIB / (3 * SIDE**2) / 10 / ROWS_IN_FILE))
    for count in (least, 10 * least):
        generate(folder / str(count), count)
        file = sweep_file(folder / str(count))
        first, _ = planning_seconds(file)
        second, has_decoded = planning_seconds(file)
        of_run, of_all = train(file, folder / "second node")
        print(
            f"{count:,} images, {count * 3 * SIDE**2 / GIB:.1f} GiB: the first launch plans in "
            f"{first:.1f} s, and the second in {second:.1f} s, decoding "
            f"{'again' if has_decoded else 'nothing'}. A run takes {of_run:.3f} GiB of private "
            f"memory, and all processes together {of_all:.2f} GiB",
            flush=True,
        )
