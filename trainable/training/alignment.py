"""Alignment: the cosine between the input gradients at the start and at the end of an attack.

It is the PertAlign of Teymourian et al., 2026 (arXiv 2606.00738). The attack has computed the first
gradient, and the update's own backward pass gives the second, so it takes no further pass.
"""

import torch
from torch import Tensor


class AlignmentMeter:
    """Watches the passes of one step, so that a method needs no code of its own to be measured.

    The start is the first gradient taken at a whole batch of images. The end is the next such
    batch that an update's backward pass reaches, other than the clean images and the start.
    """

    def __init__(self) -> None:
        self.start_step(None)

    def start_step(self, clean: Tensor | None) -> None:
        """Begin a step on the batch's `clean` images. With None, nothing is measured."""
        self._clean = clean
        self._start_images = clean
        self._start: Tensor | None = None
        self.end: Tensor | None = None
        self.reading: Tensor | None = None  # on the device; NaN if no image has a gradient

    def forget_start(self) -> None:
        """Discard the gradients so far, which were no part of the method's attack."""
        self.start_step(self._clean)

    def watch(self, images: Tensor, may_be_trained_on: bool) -> Tensor:
        """Return the images to pass forward, with a gradient if they may be the attack's end."""
        if self._clean is None or self.reading is not None:
            return images
        if images.shape != self._clean.shape or not torch.is_grad_enabled():
            return images
        if self._start is None:
            if images.requires_grad:
                self._start_images = images
                images.register_hook(self._keep_start)
        elif self.end is None and may_be_trained_on and self._has_moved(images):
            self.end = images if images.requires_grad else images.detach().requires_grad_()
            self.end.register_hook(self._forget_end)
            return self.end
        return images

    def measure(self, end_gradient: Tensor | None) -> None:
        """Take the reading after an update, from the gradient that it left at the attack's end."""
        self.end = None
        if self._start is not None and end_gradient is not None:
            self.reading = (self._start * _directions(end_gradient)).sum((1, 2, 3)).nanmean()

    def _has_moved(self, images: Tensor) -> bool:
        # Comparing the pixels would wait for the device, so this goes by where they are stored.
        before = (self._clean, self._start_images)
        return not any(other is not None and images.is_set_to(other) for other in before)

    def _keep_start(self, gradient: Tensor) -> None:
        if self._start is None:
            self._start = _directions(gradient)

    def _forget_end(self, gradient: Tensor) -> None:
        # Outside an update, this was one more step of the attack, and the end is still to come.
        self.end = None


def _directions(gradients: Tensor) -> Tensor:
    """Return each image's gradient at unit length, and NaN where it is zero."""
    # The squares of a confident image's gradient would underflow without the first division.
    scaled = gradients.detach() / gradients.detach().abs().amax((1, 2, 3), keepdim=True)
    return scaled / scaled.square().sum((1, 2, 3), keepdim=True).sqrt()
