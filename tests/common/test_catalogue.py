"""Each attack, norm and data set that the catalogue describes has its code, and no other does."""

import pytest

from blacksmith.common.catalogue import ATTACKS, DATA_SETS, NORMS, OWN_ATTACK, class_of, usual_norm
from blacksmith.common.errors import InputError
from blacksmith.common.settings.blocks import radius_text, to_number
from blacksmith.trainable.attacks.settings import Attack
from blacksmith.trainable.attacks.target import Runner, runner_of
from blacksmith.trainable.data.settings import DataSettings
from blacksmith.trainable.run.settings import parse_settings
from blacksmith.trainable.threat import threat_model
from blacksmith.trainable.user_code.own_code import OwnCode
from tests.support import tiny


def test_every_entry_names_a_class_of_its_kind():
    assert all(issubclass(class_of(kind), Runner) for kind in [*ATTACKS.values(), OWN_ATTACK])
    assert all(issubclass(class_of(kind), DataSettings) for kind in DATA_SETS.values())
    assert [threat_model(name, 0.1).name for name in NORMS] == list(NORMS)


@pytest.mark.parametrize("changes", [{"norm": "l3"}, {"data": "imagenet"}])
def test_an_unknown_name_is_refused(changes):
    with pytest.raises(InputError, match=next(iter(changes.values()))):
        parse_settings(tiny(**changes))


def test_a_name_that_slips_past_validation_is_not_taken_for_another():
    with pytest.raises(KeyError, match="l3"):
        threat_model("l3", 0.1)
    with pytest.raises(KeyError, match="square"):
        runner_of(Attack.model_construct(name="square"), OwnCode())


@pytest.mark.parametrize(
    ("typed", "norm"), [("L∞", "linf"), ("inf", "linf"), ("ℓ_2", "l2"), (2.0, "l2"), ("l0", "l0")]
)
def test_a_sweep_file_and_a_result_file_spell_a_norm_alike(typed, norm):
    assert usual_norm(typed) == norm


@pytest.mark.parametrize("text", ["8/255", "0.5/255", "300/255", "0.2", "0.031", "1e-09"])
def test_a_radius_is_printed_as_it_was_typed(text):
    assert radius_text(to_number(text)) == text
