"""The `probe` and `rescue` blocks."""

from typing import Literal

from trainable.settings.blocks import Block, Count, Share, Whole


class ProbeSettings(Block):
    """How the validation images are attacked after each epoch."""

    size: Count = 1000  # images; at most the validation split is used
    steps: Count = 10  # of ε/4 each
    judge: Literal["any", "last"] = "any"  # which iterates may break an image
    gamma_images: Whole = 32  # for γ* of a ViT; 0 leaves it out
    alarm: bool = True  # a fast drop of the alignment calls the probe within the epoch


class RescueSettings(Block):
    """What `on_collapse: rescue` does after a collapse."""

    tries: Count = 3
    beyond: Share = 0.2  # the stronger attack lasts this share of the epochs past the collapse
    attack_steps: Count = 2  # of the PGD that stands in for a single-step method
