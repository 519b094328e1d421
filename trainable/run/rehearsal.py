"""One training step on two made-up images, to refuse a model that a method cannot train."""

import copy

import numpy as np
import torch

from trainable.data.batches import TrainingBatches
from trainable.data.labelled import Labelled
from trainable.errors import InputError
from trainable.models.network import Network
from trainable.run.settings import RunSettings
from trainable.run.trainer import Trainer
from trainable.runtime.hardware import Hardware
from trainable.runtime.randomness import CPU
from trainable.storage.record import DataShape


def rehearse(settings: RunSettings, network: Network, shape: DataShape) -> None:
    """Raise InputError if the step fails. `network` stays as it is."""
    pixels = np.random.RandomState(0).randint(256, size=(2, shape.side, shape.side, shape.channels))
    images = Labelled(pixels.astype(np.uint8), np.array([0, 1]))
    batches = TrainingBatches(images, 2, augment=False, seed=0, device=CPU)
    plain = settings.model_copy(update={"compile": False, "guard": False, "average_decay": None})
    try:
        with torch.enable_grad():
            hardware = Hardware(CPU, "fp32")
            Trainer(plain, copy.deepcopy(network), batches, shape.classes, hardware).train_epoch(0)
    except InputError:
        raise
    except Exception as error:  # timm's models fail with every kind of exception
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"model: {settings.method.name} cannot train {settings.model.name} on "
            f"{shape.side}×{shape.side} images: {cause}"
        ) from None
