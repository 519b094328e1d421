"""What a method works with: the network's passes, its updates, and one random source."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from blacksmith.trainable.data.batches import Batches
from blacksmith.trainable.models.network import Network
from blacksmith.trainable.runtime.hardware import Hardware, PeakMemory
from blacksmith.trainable.runtime.randomness import Randomness
from blacksmith.trainable.threat import ThreatModel
from blacksmith.trainable.training.alignment import AlignmentMeter
from blacksmith.trainable.training.average import Average
from blacksmith.trainable.training.compiled import CompiledNetwork
from blacksmith.trainable.training.layer_decay import number_layers
from blacksmith.trainable.training.loss_scale import LossScale
from blacksmith.trainable.training.optimizers import ParameterGroup
from blacksmith.trainable.training.schedules import Clock
from blacksmith.trainable.training.settings import TrainingSettings

WHOLE_NETWORK = "all"


class Engine:
    """Runs a method's passes and updates at the run's precision, and counts them."""

    def __init__(
        self,
        settings: TrainingSettings,
        network: Network,
        batches: Batches,
        classes: int,
        hardware: Hardware,
        randomness: Randomness,
    ) -> None:
        self.settings = settings
        self.network = network
        self.hardware = hardware
        self.samples = batches.samples
        self.image_shape = batches.image_shape
        self.padding = batches.padding
        self.classes = classes
        self.randomness = randomness
        self.average: Average | None = None
        self.alignment = AlignmentMeter()
        self.loss_scale = LossScale(hardware)
        self.memory = PeakMemory(hardware.device)
        if settings.optimizer.layer_decay:
            number_layers(network.body)
        whole = ParameterGroup(
            network.parameters(), settings.optimizer, settings.schedule, settings.grad_clip
        )
        self.groups = {WHOLE_NETWORK: whole}
        self.clock = Clock(0, settings.epochs, 0, len(batches))
        self.batch_size = settings.batch_size
        self.loss = network.mean.new_zeros(())  # of the latest update
        self.loss_sum = network.mean.new_zeros(())  # over the epoch's images so far
        # In units of one batch through the whole network.
        self.forward_passes = self.backward_passes = 0.0
        self._compiled: CompiledNetwork | None = None
        if settings.compile:
            self._compiled = CompiledNetwork(network, settings.batch_size)

    @property
    def full_epsilon(self) -> float:
        """The training radius once any ramp has ended."""
        return self.settings.threat.epsilon

    @property
    def threat(self) -> ThreatModel:
        """The threat model at the training radius in force."""
        ramp = self.settings.epsilon_ramp
        if not ramp:
            return self.settings.threat
        return self.settings.threat.scaled(min(1.0, self.clock.progress / ramp))

    @contextmanager
    def one_step(self) -> Iterator[None]:
        """Wrap all that a method does with one batch."""
        if self._compiled:
            self._compiled.start_step()
        with self.hardware.weights_cast_once():
            yield
        self.loss_sum += self.loss * self.batch_size

    def tensors(self) -> dict[str, list[Tensor]]:
        """Return what a step changes in place, beside the network and the method."""
        groups = self.groups.values()
        return {
            "the losses": [self.loss, self.loss_sum],
            "the optimisers": [tensor for group in groups for tensor in group.state().values()],
            "the average": self.average.tensors if self.average else [],
            "the loss scale": self.loss_scale.tensors(),
        }

    def forward(
        self,
        images: Tensor,
        *,
        train: bool,
        depth: int | None = None,
        second_order: bool = False,
        input_only: bool = False,
        features: bool = False,
    ) -> Tensor:
        if self.network.training != train:
            self.network.train(train)
        is_used_once = input_only or not images.requires_grad
        if depth is None and not second_order:
            images = self.alignment.watch(images, may_be_trained_on=not input_only)
        # Fused attention has no second derivative.
        kernels = sdpa_kernel(SDPBackend.MATH) if second_order else nullcontext()
        # A method differentiates such a pass itself, where no loss scale can reach.
        needs_fp32 = second_order and self.loss_scale.is_on
        with nullcontext() if needs_fp32 else self.hardware.autocast(), kernels:
            compiled = self._compiled
            if (
                compiled
                and not (second_order or features)
                and compiled.serves(images, is_used_once)
            ):
                output = compiled(images, depth, input_only)
            else:
                output = self.network.features(images) if features else self.network(images, depth)
                if compiled:
                    compiled.pause()
        cost = len(images) / self.batch_size
        if depth and self.network.depth:
            cost *= depth / self.network.depth
        self.forward_passes += cost
        if output.requires_grad:
            output.register_hook(lambda _: self._count_backward(cost))
        return output.to(images.dtype)

    def input_gradient(self, loss: Tensor, images: Tensor, keep_graph: bool) -> Tensor:
        scaled = self.loss_scale.scaled(loss)
        (gradient,) = torch.autograd.grad(scaled, images, retain_graph=keep_graph)
        return self.loss_scale.unscaled(gradient)

    def gradients(self, loss: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Return gradients at images and weights from one backward pass. No weight keeps one."""
        found = torch.autograd.grad(self.loss_scale.scaled(loss), inputs, materialize_grads=True)
        return [self.loss_scale.unscaled(gradient) for gradient in found]

    @torch.no_grad()
    def move(self, weights: Sequence[Tensor], changes: Sequence[Tensor], sign: int = 1) -> None:
        """Add to the weights, without any optimiser."""
        torch._foreach_add_(list(weights), list(changes), alpha=sign)
        torch.clear_autocast_cache()

    @contextmanager
    def running_statistics_kept(self) -> Iterator[None]:
        """Keep the block's train-mode passes from leaving a trace in BatchNorm."""
        before = [buffer.clone() for buffer in self.network.buffers()]
        yield
        for buffer, value in zip(self.network.buffers(), before, strict=True):
            buffer.copy_(value)

    def update(self, loss: Tensor, group: str, wrt: Tensor | None, average: bool) -> Tensor | None:
        self.memory.sample()
        # Naming the inputs spares the gradients of frozen weights and of the images.
        inputs: list[Tensor] = [*self.groups[group].weights]
        end = self.alignment.end
        for images in (wrt, None if end is wrt else end):
            if images is not None:
                images.grad = None
                inputs.append(images)
        self.loss_scale.scaled(loss).backward(inputs=inputs)
        if end is not None:
            self.alignment.measure(end.grad)
        at_input = None if wrt is None or wrt.grad is None else self.loss_scale.unscaled(wrt.grad)
        self.groups[group].step(self.clock, self.loss_scale)
        torch.clear_autocast_cache()
        self.loss.copy_(loss.detach().reshape(()))
        if average:
            self.update_average()
        return at_input

    def update_average(self) -> None:
        if self.average:
            self.average.update()

    def _count_backward(self, cost: float) -> None:
        self.backward_passes += cost
