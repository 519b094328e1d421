"""The settings of one run."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, SerializeAsAny, TypeAdapter, model_validator

from blacksmith.common.settings.blocks import (
    BelowOne,
    Block,
    Count,
    Norm,
    Positive,
    Radius,
    Seed,
    Share,
    Whole,
    explained,
    key_error,
    to_number,
)
from blacksmith.common.settings.merging import merge
from blacksmith.trainable.collapse.probe import ProbeSettings
from blacksmith.trainable.collapse.rescue import RescueSettings
from blacksmith.trainable.data.augmentation import MIXING_LABELS, words_of
from blacksmith.trainable.data.loading import Data
from blacksmith.trainable.methods.base import MethodSettings
from blacksmith.trainable.methods.registry import METHODS, is_built_in, method_class, parse_method
from blacksmith.trainable.models.own import Model
from blacksmith.trainable.models.settings import MODEL_DEFAULTS
from blacksmith.trainable.threat import ThreatModel, threat_model
from blacksmith.trainable.training.optimizers import SGD, Optimizer
from blacksmith.trainable.training.schedules import Cyclic, Schedule, Trapezoid
from blacksmith.trainable.training.settings import TrainingSettings
from blacksmith.trainable.user_code.own_code import OwnCode

AnyMethod = Annotated[SerializeAsAny[MethodSettings], BeforeValidator(parse_method)]
_METHOD_VALIDATOR: TypeAdapter[MethodSettings] = TypeAdapter(AnyMethod)


def _to_decay(given: Any) -> float | str | None:
    if given is None or given is False or given == "auto":
        return given or None
    if not 0 <= (decay := to_number(given)) < 1:
        raise ValueError("expected auto, null, or a number from 0 to under 1")
    return decay


class RunSettings(Block):
    """Every setting of one run.

    Defaults are part of the stored format, since a run's id leaves out what equals them.
    """

    data: Data
    model: Model
    method: AnyMethod
    norm: Norm = "linf"
    epsilon: Radius  # with `norm`, the threat model of the probe and the tests
    seed: Seed = 0
    epochs: Count = 30
    batch_size: Count = 128
    optimizer: Optimizer = SGD()
    schedule: Schedule = Cyclic()
    init: str | None = None  # a run's folder or an exported model, whose weights it starts from
    natural_epochs: Whole = 0  # without any attack, before the `epochs` and on their own schedule
    natural_optimizer: Optimizer | None = None  # of those epochs; by default `optimizer`
    epsilon_scale: Positive = 1.0  # training uses this multiple of epsilon
    epsilon_ramp: Share = 0.0  # the share of the steps over which that rises from 0
    grad_clip: Positive | None = None  # the largest global L2 norm of a gradient
    label_smoothing: BelowOne = 0.0
    average_decay: Annotated[float | str | None, BeforeValidator(_to_decay)] = None
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    compile: bool = False  # training passes go through torch.compile, which changes their rounding
    probe: ProbeSettings = ProbeSettings()
    guard: bool = False  # the stronger step takes as many batches as keep the run healthy
    on_collapse: Literal["stop", "continue", "rescue"] = "stop"
    rescue: RescueSettings = RescueSettings()
    select: Literal["best", "last"] = "best"
    confirm_after_collapse: bool = True  # false lets PGD choose the best epoch, and not the cascade

    @property
    def threat(self) -> ThreatModel:
        """The threat model that the probe and the tests attack with."""
        return threat_model(self.norm, self.epsilon)

    @property
    def training(self) -> TrainingSettings:
        """The part of the settings that the method and the engine may read."""
        return TrainingSettings(
            method=self.method,
            seed=self.seed,
            epochs=self.epochs,
            batch_size=self.batch_size,
            threat=self.threat.scaled(self.epsilon_scale),
            epsilon_ramp=self.epsilon_ramp,
            optimizer=self.optimizer,
            schedule=self.schedule,
            grad_clip=self.grad_clip,
            label_smoothing=self.label_smoothing,
            compile=self.compile,
            guard=self.guard,
            rescue_steps=self.rescue.attack_steps,
        )

    @model_validator(mode="after")
    def _drop_idle_natural_optimizer(self) -> Self:
        # A grid over `natural_epochs` may include 0, and that run must keep its id.
        if not self.natural_epochs:
            object.__setattr__(self, "natural_optimizer", None)
        return self

    @model_validator(mode="after")
    def _refuse_idle_guard(self) -> Self:
        if self.guard and not method_class(self.method).has_alignment():
            raise key_error("guard", f"is for single-step methods, and {self.method.name} is none")
        return self

    @model_validator(mode="after")
    def _refuse_what_the_method_lacks(self) -> Self:
        method = method_class(self.method)
        name = self.method.name
        if self.norm not in method.norms:
            advice = f'If it has one, give its class `norms = ("linf", "{self.norm}")`'
            if is_built_in(method):
                able = sorted(key for key, other in METHODS.items() if self.norm in other.norms)
                advice = f"These have one: {', '.join(able)}"
            raise key_error("norm", f"{name} has no {self.threat.norm} form. {advice}")
        sgd = self.optimizer
        if method.needs_sgd and (not isinstance(sgd, SGD) or sgd.nesterov or sgd.layer_decay):
            raise key_error("optimizer", f"{name} is defined for plain sgd only")
        return self

    @model_validator(mode="after")
    def _refuse_unfit_batches(self) -> Self:
        method = method_class(self.method)
        name = self.method.name
        extra = self.data.mixed_in
        for word in words_of(self.data.augment):
            if word in MIXING_LABELS and not method.takes_mixed_labels:
                cause = f"{word} mixes labels, and {name} needs one class for each image"
                if not is_built_in(method):
                    cause += ". If it does not, give its class `takes_mixed_labels = True`"
                raise key_error("data.augment", cause)
            if word == "randaugment" and method.remembers_images:
                cause = f"{name} remembers where each image's pixels are, and {word} moves them"
                raise key_error("data.augment", cause)
        if extra and method.remembers_images:
            cause = f"{name} remembers each image from epoch to epoch, and extra ones seldom return"
            raise key_error("data.extra", cause)
        if extra and not 0 < extra.per_batch(self.batch_size) < self.batch_size:
            cause = f"leaves a batch of {self.batch_size} without a real or without an extra image"
            raise key_error("data.extra.share", cause)
        return self

    @model_validator(mode="after")
    def _settle_forge_schedule(self) -> Self:
        if getattr(self.method, "forge_schedule", False) is None:
            schedule = Trapezoid() if self.schedule.name == "cyclic" else self.schedule
            settled = self.method.model_copy(update={"forge_schedule": schedule})
            object.__setattr__(self, "method", settled)
        return self


def parse_settings(given: Mapping[str, Any], own: OwnCode | None = None) -> RunSettings:
    """Validate settings as a user wrote them, over the model's and the method's own defaults."""
    layer = merge(given)
    own = own or OwnCode()
    defaults = []
    if isinstance(layer.get("model"), dict) and not layer["model"].get("file"):
        defaults.append(MODEL_DEFAULTS.get(str(layer["model"].get("name")), {}))
    if "method" in layer:
        with explained("method"):
            method = _METHOD_VALIDATOR.validate_python(layer["method"], context=own)
        defaults.append(method_class(method).defaults)
    with explained():
        return RunSettings.model_validate(merge(*defaults, layer), context=own)
