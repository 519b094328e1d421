"""The score that a search compares: the cascade's accuracy on a run's validation images."""

from trainable.attacks.attacked_model import under_attack
from trainable.attacks.cascade import cascade
from trainable.data.batches import on_device, to_pixels
from trainable.evaluation.chunks import QUICK_CHUNK
from trainable.evaluation.stored_data import norm_of, validation_split
from trainable.models.saved import load_network
from trainable.run.assets import Assets
from trainable.runtime.hardware import Hardware
from trainable.runtime.randomness import HostDraws, generator
from trainable.storage.run_folder import RunFolder
from trainable.threat import threat_model


def score_by_cascade(folder: RunFolder, assets: Assets, device: str = "auto") -> float:
    """Of a final run's selected weights. It is measured once, and kept in the run's record."""
    record = folder.record()
    if record.val_cascade is not None:
        return record.val_cascade
    assert record.selected_weights is not None
    hardware = Hardware.pick("fp32", device)
    network = hardware.place(load_network(folder, record, record.selected_weights, assets.code))
    settings = folder.description()["settings"]
    validation = validation_split(folder, assets)
    count = len(validation.labels)
    robust = 0
    with under_attack(network, hardware) as attacked:
        for start in range(0, count, QUICK_CHUNK):
            images, labels = validation.take(slice(start, start + QUICK_CHUNK))
            flags = cascade(
                attacked,
                to_pixels(on_device(images, hardware.device)),
                on_device(labels, hardware.device),
                threat_model(norm_of(settings), settings["epsilon"]),
                draws=HostDraws(generator("validation", start)),
                batch_size=2 * settings["batch_size"],
            )
            robust += int(flags.robust.sum())
    folder.commit(record.model_copy(update={"val_cascade": robust / count}))
    return robust / count
