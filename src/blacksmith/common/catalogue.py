"""Every attack, norm and data set, described without torch so that all layers can read it.

An entry's `code` names the class that implements it, as "module:Class" within `trainable`.
"""

import math
import pkgutil
import re
from typing import Any, NamedTuple


class AttackKind(NamedTuple):
    """An attack that `evaluate` can name."""

    title: str  # as papers print it
    code: str  # a subclass of Runner
    summary: str
    passes: int = 0  # forward and backward, for each robust image, as `--estimate` assumes
    is_slow: bool = False  # whether it takes small chunks, in the stage after all training
    strength: int = 0  # tables rank by the strongest attack that their runs have
    shows_masking: bool = False  # whether a PGD accuracy far above its own is a sign of masking
    only_norm: str | None = None


class NormKind(NamedTuple):
    """A value of the setting `norm`."""

    title: str
    code: str  # a subclass of ThreatModel
    order: float  # the p of Lp


class Download(NamedTuple):
    """The sizes of a published data set, for the checks and estimates that fetch nothing."""

    classes: int
    channels: int
    side: int  # pixels
    train_images: int
    test_images: int


class DataSetKind(NamedTuple):
    """A value of the setting `data`."""

    title: str
    code: str  # a subclass of DataSettings
    download: Download | None = None


ATTACKS = {
    "clean": AttackKind("Clean", "attacks.pgd:CleanRunner", "No attack. It is always measured."),
    "fgsm": AttackKind("FGSM", "attacks.pgd:FgsmRunner", "One steepest step of ε."),
    "pgdN": AttackKind(
        "PGD",
        "attacks.pgd:PgdRunner",
        "N steepest steps from a random start, such as pgd50. pgd30x3 is the worst of 3 restarts.",
    ),
    "cascade": AttackKind(
        "Cascade",
        "attacks.cascade:CascadeRunner",
        "Close to AutoAttack's answer, for about a twentieth of its cost or less.",
        passes=400,
        strength=3,
        shows_masking=True,
    ),
    "apgd": AttackKind(
        "APGD",
        "attacks.autoattack:AutoAttackRunner",
        "AutoAttack's first two attacks: APGD on the cross-entropy, then targeted.",
        passes=2000,
        is_slow=True,
        strength=2,
        shows_masking=True,
    ),
    "autoattack": AttackKind(
        "AutoAttack",
        "attacks.autoattack:AutoAttackRunner",
        "Standard AutoAttack: APGD, targeted APGD, targeted FAB and Square.",
        passes=9700,
        is_slow=True,
        strength=4,
        shows_masking=True,
    ),
    "cr": AttackKind(
        "CR",
        "attacks.cr:CrRunner",
        "The constraint-relaxation attack of the FastAT Benchmark. L∞ only.",
        passes=600,
        is_slow=True,
        strength=1,
        only_norm="linf",
    ),
}
STRONGEST_FIRST = sorted(
    (name for name in ATTACKS if ATTACKS[name].strength), key=lambda name: -ATTACKS[name].strength
)
OWN_ATTACK = AttackKind("", "attacks.own:OwnRunner", "A function of the user's.", is_slow=True)

DEFAULT_NORM = "linf"
NORMS = {
    "linf": NormKind("L∞", "threat:Linf", math.inf),
    "l2": NormKind("L2", "threat:L2", 2),
}

_MNIST = Download(10, 1, 28, 60_000, 10_000)
DATA_SETS = {
    "digits": DataSetKind("Digits", "data.published:Digits"),
    "mnist": DataSetKind("MNIST", "data.mnist:Mnist", _MNIST),
    "fashion-mnist": DataSetKind("Fashion-MNIST", "data.mnist:Mnist", _MNIST),
    "svhn": DataSetKind("SVHN", "data.svhn:Svhn", Download(10, 3, 32, 73_257, 26_032)),
    "cifar10": DataSetKind("CIFAR-10", "data.published:Cifar", Download(10, 3, 32, 50_000, 10_000)),
    "cifar100": DataSetKind(
        "CIFAR-100", "data.published:Cifar", Download(100, 3, 32, 50_000, 10_000)
    ),
    "tiny-imagenet": DataSetKind(
        "Tiny-ImageNet", "data.tiny_imagenet:TinyImagenet", Download(200, 3, 64, 100_000, 10_000)
    ),
    "folder": DataSetKind("folder", "data.folders:Folder"),
    "parquet": DataSetKind("parquet", "data.parquet:Parquet"),
    "npz": DataSetKind("npz", "data.npz:Npz"),
}


def class_of(kind: AttackKind | NormKind | DataSetKind) -> Any:
    """Import the class that implements an entry."""
    return pkgutil.resolve_name(f"blacksmith.trainable.{kind.code}")


def usual_norm(typed: object) -> str:
    """Return a norm's key in NORMS for a spelling such as `L∞`, `inf` or 2, and else its text."""
    order = re.sub(r"^[lℓ]?[_-]?|\.0$", "", str(typed).lower()).replace("∞", "inf")
    return f"l{order}" if f"l{order}" in NORMS else str(typed)
