"""What every method is built on."""

from typing import Any, ClassVar, Self, TypeAlias, TypedDict, Unpack, overload

from pydantic import PrivateAttr, model_validator
from torch import Tensor, nn
from torch.nn import functional

from blacksmith.common.catalogue import NORMS
from blacksmith.common.settings.blocks import Named, key_error
from blacksmith.trainable.data.batches import Batch
from blacksmith.trainable.models.network import Network
from blacksmith.trainable.training.engine import WHOLE_NETWORK, Engine
from blacksmith.trainable.training.settings import TrainingSettings

__all__ = ["Batch", "Method", "MethodSettings"]

EVERY_NORM = tuple(NORMS)  # for a method that leaves all its starts and steps to the threat model
BOTH_NORMS = ("linf", "l2")  # for one whose paper gives a form for each
_MOST_GUARDED = 0.95  # of the batches; the others tell the guard when it is safe to go back


class PassOptions(TypedDict, total=False):
    """The options of `Method.forward` that an attack's pass may take."""

    train: bool
    depth: int | None
    second_order: bool


class MethodSettings(Named):
    """The base class of a method's `Settings`, whose fields are the keys under `method:`."""

    # Settings that do nothing while a switch is off, each with its switch.
    only_with: ClassVar[dict[str, str]] = {}

    file: str | None = None  # the Python file of a user's own method
    _method: Any = PrivateAttr(None)  # the class that these are the settings of

    @model_validator(mode="after")
    def _refuse_idle_settings(self) -> Self:
        for key, switch in self.only_with.items():
            changed = getattr(self, key) != type(self).model_fields[key].default
            if changed and not getattr(self, switch):
                raise key_error(key, f"has no effect unless method.{switch} is true")
        return self


class Method(nn.Module):
    """The base class of training methods. A subclass defines `step(batch)`.

    Its buffers and submodules are saved with each epoch. The first line of its docstring is what
    `blacksmith list methods` prints.
    """

    Settings: TypeAlias = MethodSettings
    citation: ClassVar[str] = ""
    # Run settings that the method is meant to have, unless the user states others.
    defaults: ClassVar[dict[str, Any]] = {}
    # A method that does not aim for robustness has none to lose, so it cannot collapse.
    adversarial: ClassVar[bool] = True
    # Only a single-step method has its alignment recorded, and can be guarded.
    single_step: ClassVar[bool] = True
    # The norms that it has a form for. Its starts, steps and projections follow the run's.
    norms: ClassVar[tuple[str, ...]] = ("linf",)
    needs_sgd: ClassVar[bool] = False
    takes_mixed_labels: ClassVar[bool] = False  # each class's share, under CutMix and mixup
    remembers_images: ClassVar[bool] = False  # it keeps a row for each of `batch.indices`

    def __init__(self, settings: MethodSettings, engine: Engine) -> None:
        super().__init__()
        self.settings: Any = settings  # of the subclass's own Settings
        self.engine = engine
        self.setup()

    # What a method may define.

    @classmethod
    def check_network(cls, network: Network, name: str) -> None:
        """Raise InputError if the method cannot train this network."""

    @classmethod
    def warnings(cls, run: TrainingSettings) -> list[str]:
        """Return what the user should know before a run with these settings."""
        return []

    @property
    def epoch_worth(self) -> float:
        """How many single-step epochs one of this method's stands for, in `average_decay: auto`."""
        return 1.0

    @classmethod
    def has_alignment(cls) -> bool:
        return cls.adversarial and cls.single_step

    @property
    def guard_shares(self) -> tuple[float, float] | None:
        """The lowest and highest share of the batches that the guard takes; None without one."""
        return (0.0, _MOST_GUARDED) if self.engine.settings.guard else None

    def setup(self) -> None:
        """Register buffers, and add groups of weights to the engine."""

    def start_epoch(self, epoch: int) -> None:
        """Prepare an epoch, before its first batch."""

    def step(self, batch: Batch) -> None:
        """Train on one batch, by calling `update` once or more."""
        raise NotImplementedError

    def stronger_step(self, batch: Batch) -> None:
        """Stand in for `step` during a rescue, and in the batches that the guard takes."""
        steps = self.engine.settings.rescue_steps
        step_ratios = [max(0.25, 1 / steps)] * steps
        if self.engine.settings.guard:
            # The guard's batches are few, and with a shorter first step they end less robust.
            step_ratios[0] = 1.0
        v = self.random_start(batch.images, 1.0)
        for step_ratio in step_ratios:
            gradient = self.loss_gradient(v, batch.labels, smoothed=False)
            v = self.ascend(v, gradient, step_ratio, around=batch.images)
        self.update(self.loss(self.forward(v), batch.labels))

    def guarded_step(self, batch: Batch) -> None:
        """Train on a batch that the guard takes, where that differs from a rescue's step."""
        self.stronger_step(batch)

    def report(self) -> dict[str, float]:
        """Return further columns for the epoch that has just ended."""
        return {}

    # What a method may use.

    @property
    def epsilon(self) -> float:
        """The training radius for this batch, scaled and ramped."""
        return self.engine.threat.epsilon

    @property
    def epochs(self) -> int:
        """The number of epochs that the run has planned."""
        return self.engine.settings.epochs

    def forward(
        self,
        x: Tensor,
        *,
        train: bool = True,
        depth: int | None = None,
        second_order: bool = False,
        input_only: bool = False,
    ) -> Tensor:
        """Return the logits. With `second_order`, their gradient can be differentiated again.

        `input_only` promises one `gradient` at `x` and no `update`, so the pass can be compiled.
        """
        return self.engine.forward(
            x, train=train, depth=depth, second_order=second_order, input_only=input_only
        )

    def features(self, x: Tensor, *, train: bool = True) -> Tensor:
        """Return the input of the network's last linear layer."""
        return self.engine.forward(x, train=train, features=True)

    def loss(self, logits: Tensor, labels: Tensor, *, smoothed: bool = True) -> Tensor:
        """Return the mean cross-entropy, with the run's label smoothing or without."""
        smoothing = self.engine.settings.label_smoothing if smoothed else 0.0
        return functional.cross_entropy(logits, labels, label_smoothing=smoothing)

    def gradient(self, loss: Tensor, x: Tensor, *, keep_graph: bool = False) -> Tensor:
        """Return the gradient at the input alone: no weight gradient is computed."""
        return self.engine.input_gradient(loss, x, keep_graph)

    def loss_gradient(
        self, x: Tensor, labels: Tensor, *, smoothed: bool = True, **forward: Unpack[PassOptions]
    ) -> Tensor:
        """Return the gradient of the cross-entropy at `x`, which is one attack pass."""
        x = x.detach().requires_grad_()
        logits = self.forward(x, input_only=True, **forward)
        return self.gradient(self.loss(logits, labels, smoothed=smoothed), x)

    def pgd(
        self,
        batch: Batch,
        steps: int,
        step_ratio: float,
        noise_ratio: float = 1.0,
        *,
        project: bool = True,
        **forward: Unpack[PassOptions],
    ) -> Tensor:
        """Take steepest steps up the plain cross-entropy, from a random start."""
        v = self.random_start(batch.images, noise_ratio)
        for _ in range(steps):
            gradient = self.loss_gradient(v, batch.labels, smoothed=False, **forward)
            v = self.ascend(v, gradient, step_ratio, around=batch.images if project else None)
        return v

    @overload
    def update(
        self, loss: Tensor, *, wrt: Tensor, group: str = ..., average: bool = ...
    ) -> Tensor: ...

    @overload
    def update(
        self, loss: Tensor, *, wrt: None = ..., group: str = ..., average: bool = ...
    ) -> None: ...

    def update(
        self,
        loss: Tensor,
        *,
        group: str = WHOLE_NETWORK,
        wrt: Tensor | None = None,
        average: bool = True,
    ) -> Tensor | None:
        """Take one optimiser step on `loss`, and return that backward pass's gradient at `wrt`."""
        return self.engine.update(loss, group, wrt, average)

    def zeros(self, *shape: int) -> Tensor:
        """Return zeros for a buffer, on the network's device and in its type."""
        return self.engine.network.mean.new_zeros(shape)

    def uniform(self, *shape: int) -> Tensor:
        """Draw numbers from [0,1)."""
        return self.engine.randomness.uniform(shape)

    def coin(self) -> float:
        """Draw one number from [0,1), to branch on."""
        return self.engine.randomness.coin()

    def noise(self, like: Tensor, radius: float) -> Tensor:
        """Draw from the ball of that radius, in the shape and layout of `like`."""
        return self.engine.threat.with_radius(radius).noise(like, self.engine.randomness)

    def random_start(self, x: Tensor, noise_ratio: float) -> Tensor:
        """Add uniform noise of `noise_ratio`·ε to `x`, inside [0,1]."""
        if not noise_ratio:
            return x
        return (x + self.noise(x, noise_ratio * self.epsilon)).clamp_(0, 1)

    def ascend(
        self, v: Tensor, gradient: Tensor, step_ratio: float, *, around: Tensor | None
    ) -> Tensor:
        """Step `step_ratio`·ε up from `v`, and stay in [0,1] and within ε of `around`."""
        moved = self.engine.threat.step(v.detach(), gradient, step_ratio * self.epsilon)
        return moved.clamp_(0, 1) if around is None else self.project(moved, around)

    def project(self, v: Tensor, x: Tensor) -> Tensor:
        """Return the nearest point to `v` that is in [0,1] and within ε of `x`."""
        return self.engine.threat.project(v, x)
