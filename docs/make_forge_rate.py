"""Prints forge-rate.csv, with a row for each run in the sweep folders that are named."""

import sys

import pandas as pd

import blacksmith

SETTINGS = ["method", "forge_rate", "guard", "epsilon", "seed"]
RESULTS = ["outcome", "clean", "clean_images", "cascade", "cascade_images", "train_passes"]


def main(folders: list[str]) -> None:
    runs = pd.concat(blacksmith.load(folder).runs for folder in folders).drop_duplicates("run_id")
    schedule = runs["method.forge_rate.schedule"]
    constant = runs["method.forge_rate.start"].map("{:g}".format)
    runs["forge_rate"] = schedule.mask(schedule == "constant", constant)
    rows = runs.sort_values(SETTINGS)[SETTINGS + RESULTS]
    rows.round(3).to_csv(sys.stdout, index=False)


if __name__ == "__main__":
    main(sys.argv[1:])
