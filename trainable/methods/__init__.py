"""Training methods. Importing a module here registers the methods in it."""

from trainable.methods import (  # noqa: F401
    abnormal,
    blacksmith,
    drift,
    guided,
    liet,
    linearity,
    multi_step,
    remembered_start,
    shaped_step,
    single_step,
    universal_start,
)
