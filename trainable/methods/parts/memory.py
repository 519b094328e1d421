"""Tables with an image for each training sample, in the smallest type that holds them."""

import math

import torch
from torch import Tensor, nn

from blacksmith.trainable.data.batches import Batch
from blacksmith.trainable.methods.base import Method

DRAWN_AT_ONCE = 4096  # rows; one draw for a whole table would take several times its size


class Memory(nn.Module):
    """One image-shaped tensor for each training sample, read and written a batch at a time."""

    rows: Tensor

    def __init__(self, method: Method, dtype: torch.dtype, scale: int = 1) -> None:
        super().__init__()
        engine = method.engine
        shape = (engine.samples, *engine.image_shape)
        self._scale = scale
        self._is_aligned = method.settings.align
        self.register_buffer("rows", torch.zeros(shape, dtype=dtype, device=engine.hardware.device))

    @classmethod
    def of_perturbations(cls, method: Method) -> "Memory":
        """Make a memory of perturbations, which are whole grey levels where ε and the step are."""
        radius = 255 * method.engine.full_epsilon
        is_whole = all(
            math.isclose(v, round(v)) for v in (radius, radius * method.settings.step_ratio)
        )
        if is_whole and not method.engine.settings.epsilon_ramp:
            return cls(method, torch.int8 if radius < 127.5 else torch.int16, scale=255)
        return cls(method, method.zeros().dtype)

    @classmethod
    def of_gradients(cls, method: Method) -> "Memory":
        """Make a memory of gradients, in the precision that they were computed in."""
        is_bf16 = method.engine.hardware.precision == "bf16"
        return cls(method, torch.bfloat16 if is_bf16 else method.zeros().dtype)

    def fill_with_signs(self, method: Method) -> None:
        for rows in self.rows.split(DRAWN_AT_ONCE):
            signs = (2 * method.uniform(*rows.shape) - 1).sign()
            rows.copy_(self._packed(signs * method.engine.full_epsilon))

    def read(self, batch: Batch) -> Tensor:
        values = self.rows[batch.indices].to(batch.images.dtype) / self._scale
        if (origins := self._origins(batch)) is None:
            return values
        return _padded(values).gather(2, origins).view_as(values)

    def write(self, batch: Batch, values: Tensor) -> None:
        packed = self._packed(values)
        if (origins := self._origins(batch)) is not None:  # what the crop left out stays as it was
            whole = _padded(self.rows[batch.indices]).scatter(2, origins, packed.flatten(2))
            packed = whole[..., 1:].reshape(packed.shape)
        self.rows[batch.indices] = packed

    def _packed(self, values: Tensor) -> Tensor:
        return (values if self._scale == 1 else (values * self._scale).round()).to(self.rows.dtype)

    def _origins(self, batch: Batch) -> Tensor | None:
        if not self._is_aligned or batch.origins is None:
            return None
        return batch.origins().flatten(1)[:, None].expand(-1, self.rows.shape[1], -1)


def _padded(images: Tensor) -> Tensor:
    """Flatten the images, with a 0 in front for the pixels that came from the padding."""
    return nn.functional.pad(images.flatten(2), (1, 0))
