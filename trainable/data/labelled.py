"""Images with their labels, and which of them are the same."""

import hashlib
from typing import NamedTuple

import numpy as np


class Labelled(NamedTuple):
    """Images with their class numbers."""

    images: np.ndarray  # uint8, N×H×W×C
    labels: np.ndarray  # int64, N

    def take(self, rows: np.ndarray | slice) -> "Labelled":
        return Labelled(self.images[rows], self.labels[rows])

    def content(self) -> list[bytes]:
        """What a digest of the arrays covers, whatever file they came from."""
        return [str(self.images.shape).encode(), self.images.tobytes(), self.labels.tobytes()]

    def marks(self) -> np.ndarray:
        """A number for each image, which only images with the same pixels share."""
        digests = (hashlib.sha256(image.tobytes()).digest()[:8] for image in self.images)
        return np.frombuffer(b"".join(digests), np.uint64)
