"""A model that was trained elsewhere, stored as a finished run so that it is tested like one."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator
from torch import nn

from blacksmith.common.errors import InputError
from blacksmith.common.settings.blocks import (
    Block,
    Count,
    Named,
    Norm,
    Radius,
    Seed,
    as_mapping,
    explained,
)
from blacksmith.common.settings.identity import run_id
from blacksmith.common.settings.merging import flattened, merge
from blacksmith.common.storage.description import Description
from blacksmith.common.storage.record import DataShape, Elsewhere, Record, Weights
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.trainable.data.batches import as_tensors
from blacksmith.trainable.data.loading import Data
from blacksmith.trainable.data.settings import DataSettings
from blacksmith.trainable.data.source import Source
from blacksmith.trainable.evaluation.scaling import CHECKED_IMAGES, doubt_about
from blacksmith.trainable.models.building import checked_network, statistics_in_checkpoint
from blacksmith.trainable.models.catalogue import built_in_model, usual_spelling
from blacksmith.trainable.models.normalization import (
    are_close,
    normalization_of,
    statistics_of_weights,
)
from blacksmith.trainable.models.own import Model
from blacksmith.trainable.models.pretrained import load_whole
from blacksmith.trainable.models.programs import (
    Program,
    are_probabilities,
    checked_output,
    load_program,
)
from blacksmith.trainable.models.saved import packed
from blacksmith.trainable.models.settings import ModelSettings, Normalization
from blacksmith.trainable.run.assets import Assets, check_radius, statistics_of
from blacksmith.trainable.runtime.exact import exact_fp32
from blacksmith.trainable.runtime.hardware import Hardware

_OF_PROGRAMS = {"name", "normalize"}  # the keys of `model` that a file with its own code has


class ElsewhereSettings(Block):
    """What `blacksmith evaluate MODEL` takes. `method` and `seed` only label the model's row."""

    data: Data
    model: Model
    norm: Norm = "linf"
    epsilon: Radius
    method: Annotated[Named, BeforeValidator(as_mapping)] = Named(name="unknown")
    seed: Seed = 0
    batch_size: Count = 128  # as in training: an attack's pass takes twice as many images


@dataclass(frozen=True)
class ModelFromElsewhere:
    """A model that has been loaded and checked against its data."""

    description: Description
    data: DataSettings
    stored: bytes  # its program, or its network's weights
    shape: DataShape
    elsewhere: Elsewhere

    def store_in(self, folder: RunFolder) -> None:
        """Keep a copy, so that the folder can be tested further without the original."""
        folder.describe(self.description)
        record, _ = folder.last_intact_record()
        if record.is_final:
            return
        suffix = "pt" if self.elsewhere.is_program else "safetensors"
        weights = Weights.unprobed(folder.save("model", self.stored, suffix))
        record = Record(
            outcome="finished",
            weights={"last": weights, "best": weights},
            selected="last",
            shape=self.shape,
            elsewhere=self.elsewhere,
        )
        folder.commit(record)


def take_in(model: str, given: Mapping[str, Any], assets: Assets) -> ModelFromElsewhere:
    """Load and check a TorchScript or torch.export file, or an architecture with its weights."""
    file = Path(model).expanduser()
    is_program = file.is_file()
    settings = _parse(model, given, is_program, assets)
    source = assets.source(settings.data)
    source.check(settings.data, settings.seed)
    check_radius(settings.norm, settings.epsilon, source.shape)
    used = _normalization(settings.model, is_program, source.shape, statistics_of(source))
    resolved = settings.model.model_copy(update={"normalize": used})
    hardware = Hardware.pick("fp32")
    network: nn.Module
    if is_program:
        origin = file.name
        stored = file.read_bytes()
        assets.code.trust.grant(stored)  # the user has named it
        try:
            network = Program(load_program(stored, hardware.device), used)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
    else:
        origin = model if resolved.pretrained is True else Path(str(resolved.pretrained)).name
        network = checked_network(resolved, source.shape)
        load_whole(resolved, network.body)
        stored = packed(network.state_dict())
    elsewhere = Elsewhere(origin=origin, is_program=is_program)
    with exact_fp32():
        _check(hardware.place(network), elsewhere, settings, source, used, hardware)

    contents, model_code = assets.identify_model(resolved)
    if source.content:
        contents["data.path"] = source.content
    of_weights = {"model.file": hashlib.sha256(stored).hexdigest()[:16]}
    plain = resolved.model_copy(update={"pretrained": False, "checkpoint_key": None})
    described = settings.model_copy(update={"model": plain})
    description = Description(
        run_id=run_id(described, contents | of_weights),
        settings=described.model_dump(mode="json") | {"precision": "fp32"},
        # Tables keep different files apart, unless they are declared to be seeds of one recipe.
        contents=contents if "seed" in settings.model_fields_set else contents | of_weights,
        model_code=model_code,
    )
    return ModelFromElsewhere(description, settings.data, stored, source.shape, elsewhere)


def _parse(
    model: str, given: Mapping[str, Any], is_program: bool, assets: Assets
) -> ElsewhereSettings:
    import timm

    is_own = "model.file" in flattened(merge(given))
    if not (is_program or is_own or built_in_model(model) or timm.is_model(model)):
        raise InputError(f"'{model}' is neither a file nor the name of a built-in or timm model")
    path = Path(model).resolve()
    label = path.parent.name if path.stem == "model" else path.stem
    with explained():
        settings = ElsewhereSettings.model_validate(
            merge({"model": label if is_program else model}, given), context=assets.code
        )
    if is_program:
        for key in sorted(settings.model.model_fields_set - _OF_PROGRAMS):
            raise InputError(f"model.{key}: {model} has its own architecture and weights")
    elif settings.model.name not in (model, usual_spelling(model)):
        raise InputError(f"model = '{settings.model.name}': the model is already named, as {model}")
    elif not settings.model.pretrained:
        raise InputError(f"give the weights of {model} with model.pretrained=FILE")
    return settings


def _normalization(
    model: ModelSettings, is_program: bool, shape: DataShape, of_data: Normalization
) -> Normalization:
    """Return the stated normalisation, or else the one that the weights or their origin give."""
    is_stated = "normalize" in model.model_fields_set
    if is_program:
        asked = model if is_stated else model.model_copy(update={"normalize": False})
        return normalization_of(asked, shape.channels, of_data)
    wants_own = model.normalize == "pretrained" or not is_stated
    for names, statistics in statistics_in_checkpoint(model, shape).items():
        if wants_own:
            return statistics
        if not are_close(normalization_of(model, shape.channels, of_data), statistics):
            raise InputError(
                f"model.normalize: the checkpoint holds another normalisation, as {names}. Leave "
                "this setting out, and those are used"
            )
    if wants_own and (is_stated or model.pretrained is True):
        own = statistics_of_weights(model, shape.channels)
        model = model.model_copy(update={"normalize": own or "pretrained"})
    elif not is_stated:
        raise InputError(
            "model.normalize: say how the model's inputs were normalised in training: false for "
            "not at all, true for the data's own statistics, pretrained for timm's, or "
            "{mean: [...], std: [...]}"
        )
    return normalization_of(model, shape.channels, of_data)


def _check(
    network: nn.Module,
    elsewhere: Elsewhere,
    settings: ElsewhereSettings,
    source: Source,
    used: Normalization,
    hardware: Hardware,
) -> None:
    """Refuse a model that does not fit the data, and add what was found to `elsewhere`."""
    count = min(CHECKED_IMAGES, source.sizes(settings.data)[2])
    images, labels = as_tensors(source.test.take(slice(count)), hardware.device)
    output = checked_output(network, images[: settings.batch_size])
    if output.shape[1] != source.shape.classes:
        raise InputError(
            f"the model gives {output.shape[1]} logits, but the data has {source.shape.classes} "
            "classes"
        )
    elsewhere.gives_probabilities = are_probabilities(output)
    doubt = doubt_about(
        network,
        images,
        labels,
        used=used,
        of_data=statistics_of(source),
        batch_size=settings.batch_size,
    )
    if doubt is None:
        return
    is_assumed = elsewhere.is_program and "normalize" not in settings.model.model_fields_set
    if doubt.is_of_normalization and is_assumed:
        raise InputError(
            f"model.normalize: {doubt.text}. State the normalisation, or false if the model does "
            "take pixels in [0,1]"
        )
    elsewhere.warnings.append(doubt.text)
