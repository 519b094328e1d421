import pytest
from hypothesis import given
from hypothesis import strategies as st

from blacksmith.common.errors import InputError
from blacksmith.common.settings.blocks import Count
from blacksmith.common.settings.identity import run_id
from blacksmith.common.settings.merging import flattened, merge
from blacksmith.common.words import redacted
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.settings import RunSettings, parse_settings
from tests.support import tiny

LEAST = {"data": "digits", "model": "small_cnn", "method": "n_fgsm", "epsilon": "8/255"}


def id_of(**changes):
    return run_id(parse_settings(merge(LEAST, changes)), {})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epsilon": 8}, r"epsilon = 8: .*Did you mean 8/255\?"),
        ({"epsilon": "8/0"}, "expected a number"),
        ({"epsilon": float("nan")}, "expected a number"),
        ({"epoch": 3}, r"epoch = 3: .*Did you mean 'epochs'\?"),
        ({"epochs": True}, "whole number"),
        ({"epochs": 0}, "epochs = 0"),
        ({"method": "blacksmit"}, r"Did you mean 'blacksmith'\?"),
        ({"method.forge_rate": 0.5}, "no such setting of n_fgsm"),
        ({"optimizer": {"name": "adamw", "momentum": 0.9}}, "optimizer.momentum"),
        ({"on_collapse": "stopp"}, r"Did you mean 'stop'\?"),
        ({"model": "small_cnm"}, r"Did you mean 'small_cnn'\?"),
        ({"method": "blacksmith"}, "Blacksmith cannot train small_cnn"),
        ({"model": {"name": "resnet18_cifar", "args": {"width": 4}}}, "too narrow"),
        ({"data.val_size": 5000}, "too few images"),
    ],
)
def test_bad_settings_name_the_key_and_the_cause(changes, message):
    with pytest.raises(InputError, match=message):
        Assets().identify(parse_settings(merge(LEAST, changes)))


def test_mappings_merge_but_a_new_name_starts_afresh():
    below = {"optimizer": {"name": "sgd", "lr": 1}, "method": {"name": "N-FGSM", "step_ratio": 2}}
    assert merge(below, {"optimizer.momentum": 0, "method": "n_fgsm"}) == {
        "optimizer": {"name": "sgd", "lr": 1, "momentum": 0},
        "method": {"name": "n_fgsm", "step_ratio": 2},
    }
    assert merge(below, {"optimizer": "adamw"})["optimizer"] == {"name": "adamw"}


layers = st.dictionaries(st.sampled_from(["a", "b.c", "b.d", "e.f.g"]), st.integers(0, 3))


@given(layers, layers, layers)
def test_the_strongest_layer_wins_key_by_key(first, second, third):
    assert flattened(merge(first, second, third)) == first | second | third


def test_a_method_s_defaults_yield_to_the_user():
    assert parse_settings(tiny(method="pgd_at_wa")).average_decay == "auto"
    assert parse_settings(tiny(method="pgd_at_wa", average_decay=None)).average_decay is None


@pytest.mark.parametrize(("schedule", "forging"), [("cyclic", "trapezoid"), ("cosine", "cosine")])
def test_forging_s_default_schedule(schedule, forging):
    settings = parse_settings(tiny(method="blacksmith", schedule=schedule))
    assert settings.method.forge_schedule.name == forging


def test_spelling_does_not_change_a_run_s_id():
    same = [{"epsilon": "8.0/255"}, {"epsilon": 8 / 255}, {"method": "N-FGSM"}, {"epochs": 30}]
    assert {id_of(**changes) for changes in [*same, {"optimizer.weight_decay": "5e-4"}]} == {
        id_of()
    }


def test_whatever_affects_the_result_changes_the_id():
    changes = [{}, {"seed": 1}, {"epochs": 31}, {"method.step_ratio": 2}, {"probe.size": 9}]
    changes += [{"schedule": "trapezoid"}, {"model.args.width": 4}, {"data.train_size": 9}]
    assert len({id_of(**change) for change in changes}) == len(changes)


def test_a_setting_added_later_leaves_old_ids_unchanged():
    class Later(RunSettings):
        novelty: Count = 7

    assert run_id(Later.model_validate(merge(LEAST)), {}) == id_of()


def test_stored_settings_give_the_same_id_again():
    settings = parse_settings(tiny(method="blacksmith", model="small_vit", schedule="multistep"))
    assert run_id(parse_settings(settings.model_dump(mode="json")), {}) == run_id(settings, {})


@pytest.mark.parametrize(
    "uri",
    ["s3://id:hunter2@bucket/a", "http://me:hun/ter2@host", "s3://b/a?secret_key=hunter2&x=1"],
)
def test_credentials_are_redacted(uri):
    assert "ter2" not in redacted(f"cannot open {uri}: refused")
