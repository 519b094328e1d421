"""Training methods. Importing a module here registers the methods in it."""

from trainable.methods import blacksmith, multi_step, single_step

__all__ = ["blacksmith", "multi_step", "single_step"]
