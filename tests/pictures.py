"""Small image data sets, as folders and as Parquet. Each image tells its class and its number."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.settings import parse_settings
from tests.support import tiny

CLASSES = ("bar", "post")


def drawing(label, number):
    """8×8 in [0,1]: a line across for class 0, and down for any other."""
    pixels = np.zeros((8, 8))
    pixels[2 + number % 4, 1:7] = 1
    pixels = pixels.T.copy() if label else pixels
    pixels[0, :3] = label / 255, number // 256 / 255, number % 256 / 255
    return pixels


def grey(pixels):
    return Image.fromarray(np.rint(255 * pixels).astype(np.uint8))


def identities(split):
    """The class and the number that each image of a split was drawn with."""
    return [(int(a), 256 * int(b) + int(c)) for a, b, c in split.images[:, 0, :3, 0]]


def write_folder(root, count=20, first=0, suffix="png", draw=grey, classes=CLASSES, **options):
    for label, name in enumerate(classes):
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(first, first + count):
            draw(drawing(label, number)).save(root / name / f"{number:03d}.{suffix}", **options)


def write_parquet(file, labels, first=0, **columns):
    images = []
    for number, label in enumerate(labels, first):
        content = io.BytesIO()
        grey(drawing(max(label, 0) if isinstance(label, int) else 0, number)).save(content, "PNG")
        images.append({"bytes": content.getvalue(), "path": None})
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": images, "label": labels, **columns}), file)


def read(name, path, **keys):
    """The source, its splits, and the id of a run on it."""
    assets = Assets()
    settings = parse_settings(tiny() | {"data": {"name": name, "path": str(path), **keys}})
    run_id = assets.identify(settings).id
    source = assets.source(settings.data)
    return source, source.split(settings.data, seed=0), run_id
