"""A user's own attack: how it is named, and what identifies it."""

import inspect
import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from blacksmith.common.catalogue import NORMS
from blacksmith.common.columns import RESERVED_COLUMNS, is_result_column
from blacksmith.common.errors import InputError
from blacksmith.trainable.attacks.own import OwnAttack, takes_norm
from blacksmith.trainable.attacks.settings import Attack, usual_spelling
from blacksmith.trainable.run.settings import RunSettings
from blacksmith.trainable.user_code.own_code import OwnCode
from blacksmith.trainable.user_code.registry import register

AttackT = TypeVar("AttackT", bound=OwnAttack)


def register_attack(name: str) -> Callable[[AttackT], AttackT]:
    """Make the decorated function available under `evaluate`, with `name` as its column.

    The function takes `(model, images, labels, epsilon)` and the entry's `args`, and returns the
    attacked images. If it has a parameter `norm`, it gets "linf" or "l2" there.
    """
    _check_name(name)

    def decorate(attack: AttackT) -> AttackT:
        register("attack", name, attack)
        return attack

    return decorate


def checked_attacks(attacks: Iterable[Attack], norm: str, code: OwnCode) -> list[Attack]:
    """Refuse those that have no form in this norm, and give the user's the digest of their code."""
    checked = []
    for attack in attacks:
        attack.check_norm(norm)
        if attack.own:
            function = _function_of(attack, code)
            _check_call(attack, function, norm)
            code_digest = code.take_up("attack", attack.name, attack.file, function)
            attack = attack.model_copy(update={"code": code_digest})
        checked.append(attack)
    return checked


def _function_of(attack: Attack, code: OwnCode) -> OwnAttack:
    _check_name(attack.name)
    try:
        return code.find("attack", attack.name, attack.file)
    except InputError as error:
        raise InputError(f"evaluate: {f'{attack.file} ' if attack.file else ''}{error}") from None


def _check_name(name: str) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name)):
        raise InputError(f"an attack's name is one word of letters, digits and _, not {name!r}")
    taken = {*RESERVED_COLUMNS, *RunSettings.model_fields, "dataset", "parent"}
    if (
        name in taken
        or is_result_column(usual_spelling(name))
        or name.startswith(("val_", "train_"))
    ):
        raise InputError(f"an attack's name is its column, and '{name}' is taken. Choose another")


def _check_call(attack: Attack, function: OwnAttack, norm: str) -> None:
    if norm != "linf" and not takes_norm(function):
        raise InputError(
            f"evaluate: {attack.name} has no parameter `norm`, and no {NORMS[norm].title} form"
        )
    own_norm = {"norm": norm} if takes_norm(function) else {}
    try:
        inspect.signature(function).bind(
            "model", "images", "labels", 0.1, **own_norm, **attack.args
        )
    except TypeError as error:
        raise InputError(
            f"evaluate: {attack.name} cannot be called with a model, images, labels, ε and its "
            f"args: {error}"
        ) from None
