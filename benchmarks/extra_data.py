"""python -m benchmarks.extra_data PARQUET OUT [KEY=VALUE...]: what extra images add.

Of CIFAR-10 in Parquet files, 2,000 training images are the real data. The others, but for the
validation images, stand in for generated ones. Both arms take the same number of steps.
"""

import sys
from pathlib import Path

import numpy as np

import blacksmith
from blacksmith.trainable.data.parquet import Parquet

REAL, VALIDATION = 2000, 1000

if __name__ == "__main__":
    path, out, *overrides = sys.argv[1:]
    others = Parquet(name="parquet", path=path).read().train.take(slice(REAL, -VALIDATION))
    file = Path(f"{out}-extra.npz")
    np.savez(file, image=others.images[:], label=others.labels)
    data = {"name": "parquet", "path": path, "train_size": REAL, "val_size": VALIDATION}
    data |= {"augment": False}
    base = {"data": data | {"extra": {"path": str(file), "share": 0.7}}, "model": "small_cnn"}
    base |= {"method": "n_fgsm", "epsilon": "8/255", "epochs": 60, "batch_size": 100}
    base |= {"precision": "fp32", "probe": {"size": 32}, "select": "last"}
    base |= {"on_collapse": "continue"}
    sweep = {"name": "extra-data", "base": base, "grid": {"data.extra.share": [0, 0.7]}}
    blacksmith.run(sweep | {"seeds": [0, 1, 2, 3, 4], "evaluate": ["cascade"]}, overrides, out=out)
    print(blacksmith.report(out))
