"""Reviews a run that an earlier release has stored, to see whether it must be trained again."""

from blacksmith.common.errors import Damaged
from blacksmith.common.settings.identity import DATA_DIVISION, FP16_ATTACK, MODEL_CODE
from blacksmith.common.storage.description import Description
from blacksmith.common.storage.record import Record, Weights
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.trainable.collapse.probe import ProbeSettings
from blacksmith.trainable.models.saved import load_network
from blacksmith.trainable.run.assets import Assets, RunSpec
from blacksmith.trainable.run.review import REVIEW_IMAGES, is_judged_by_pgd, misjudgement
from blacksmith.trainable.run.run import probe_of
from blacksmith.trainable.run.settings import RunSettings
from blacksmith.trainable.runtime.hardware import Hardware

_OWN_CODE = "its code has changed, or calls a module of yours that its id did not cover"
# By the key of a run's contents, why that may differ from what an earlier release stored.
_CORRECTED = {
    DATA_DIVISION: "its validation images are now your own split or a part of every file, and "
    "no held-out image is trained on",
    "data.extra.path": "its extra data has changed",
    "data.path": "its data has changed, or is now read differently",
    FP16_ATTACK: "its attack overflowed in fp16",
    "method.file": _OWN_CODE,
    MODEL_CODE: _OWN_CODE,
}


def correction_of(stored: Description, spec: RunSpec) -> str | None:
    """Say why the files or the defaults of a stored run give other settings now."""
    for key, cause in _CORRECTED.items():
        if stored.contents.get(key) != spec.contents.get(key):
            return cause
    model = spec.settings.model.model_dump(mode="json")
    if model["pretrained"] and stored.settings["model"]["normalize"] != model["normalize"]:
        return "its pretrained weights now get their own normalisation"
    return None


def unreviewed_weights(record: Record) -> list[Weights]:
    """Return the weights that decide the review, and that the short cascade has not attacked."""
    if not is_judged_by_pgd(record):
        return []
    by_key = {weights.figure_key("short_cascade"): weights for weights in record.weights.values()}
    return [weights for key, weights in by_key.items() if key not in record.stronger_probes]


def review(folder: RunFolder, settings: RunSettings, assets: Assets) -> str | None:
    """Say why today's rules would end the run otherwise. What is measured stays in its record."""
    record = folder.record()
    if unreviewed := unreviewed_weights(record):
        hardware = Hardware.pick("fp32")
        validation = assets.source(settings.data).split(settings.data, settings.seed).validation
        few = ProbeSettings(size=min(settings.probe.size, REVIEW_IMAGES))
        probe = probe_of(settings.model_copy(update={"probe": few}), validation, hardware)
        for weights in unreviewed:
            try:
                network = hardware.place(load_network(folder, record, weights, assets.code))
            except Damaged:
                return "its weights are damaged"
            key = weights.figure_key("short_cascade")
            record.stronger_probes[key] = probe.measure_in_full(network)[1]
        folder.commit(record)
    return misjudgement(record, folder.description().settings)
