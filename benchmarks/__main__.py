"""python -m benchmarks [--tiny] [--rounds N] [NAME...]"""

import argparse
from pkgutil import resolve_name

from benchmarks.timing import Scale
from blacksmith.trainable.runtime.hardware import Hardware

# Each is imported when it is run, so that it needs only its own packages. `sweep` starts Ray.
BENCHMARKS = {
    "vit": "training:vit",
    "resnet": "training:resnet",
    "default-resnet": "defaults:resnet",
    "default-vit": "defaults:vit",
    "default-cascade": "defaults:cascade",
    "host-calls": "host_calls:host_calls",
    "alignment": "training:alignment",
    "compile": "training:compiled",
    "pgd50": "attacks:pgd50",
    "cascade": "cascade:cascade",
    "l2": "l2:l2",
    "probe": "attacks:probe",
    "sweep": "platform_cost:sweep",
    "search": "search:scores",
    "verdicts": "search:verdict_shares",
    "help": "platform_cost:help_text",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Ratios, as the median (lowest to highest).")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)}; by default all")
    parser.add_argument("--tiny", action="store_true", help="only see that each one runs")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--data", help="Parquet images to attack, in place of digits")
    given = parser.parse_args()
    if unknown := set(given.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {unknown.pop()}")
    scale = Scale(given.tiny, 1 if given.tiny else given.rounds, Hardware.pick(), given.data)
    print(", ".join(f"{key} {value}" for key, value in scale.hardware.describe().items()))
    print(f"precision: auto is {scale.hardware.precision} here. Rounds: {scale.rounds}.")
    for name in given.names or BENCHMARKS:
        resolve_name(f"benchmarks.{BENCHMARKS[name]}")(scale)
