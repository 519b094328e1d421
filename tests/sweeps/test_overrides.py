"""A grid or a search asks what was written, after every merge and override."""

import pytest

import blacksmith
from blacksmith.sweeps.sweep_file.plan import make_plan
from blacksmith.sweeps.sweep_file.reading import read_sweep
from tests.pictures import write_folder
from tests.support import command, sweep_file, tiny

GRID = {"epsilon": [0.1, 0.2], "optimizer": {"lr": [0.05, 0.1], "momentum": [0.8, 0.9]}}
SPACE = {
    "optimizer": {"lr": {"low": 0.01, "high": 0.4}, "momentum": {"low": 0.5, "high": 0.9}},
    "label_smoothing": {"low": 0, "high": 0.2},
}
FORGING = tiny(model="small_vit", method={"name": "blacksmith", "forge_rate": 0.5})


def dry_run(file, *overrides):
    return command("run", file, *overrides, "--dry-run")


def runs_of(file, *overrides):
    done = dry_run(file, *overrides)
    assert done.code == 0, done.err
    return done.out.splitlines()[:-1]


@pytest.mark.parametrize(
    ("override", "rate"),
    [
        ("grid.optimizer.lr=null", ""),
        ("grid.optimizer.lr=[0.3]", "optimizer.lr=0.3 "),
        ("grid.optimizer={lr: [0.3]}", "optimizer.lr=0.3 "),
        ("base.optimizer.lr=0.3", ""),
    ],
)
def test_an_override_changes_one_nested_axis(tmp_path, override, rate):
    runs = runs_of(sweep_file(tmp_path, base=tiny(), grid=GRID), override)
    assert [run.partition("  ")[2] for run in runs] == [
        f"fgsm_rs epsilon={epsilon} {rate}optimizer.momentum={momentum} seed=0"
        for epsilon in (0.1, 0.2)
        for momentum in (0.8, 0.9)
    ]


@pytest.mark.parametrize(
    ("override", "keys"),
    [
        ("search.space.optimizer.lr=null", "optimizer.momentum, label_smoothing"),
        ("base.optimizer.lr=0.3", "optimizer.momentum, label_smoothing"),
        ("search.space.optimizer=null", "label_smoothing"),
        ("search.space.optimizer.lr=[0.3]", "optimizer.lr, optimizer.momentum, label_smoothing"),
        ("search.space.optimizer={lr: [0.3]}", "optimizer.lr, optimizer.momentum, label_smoothing"),
        ("search.space.optimizer.lr.high=0.2", "optimizer.lr, optimizer.momentum, label_smoothing"),
    ],
)
def test_an_override_changes_one_nested_dimension(tmp_path, override, keys):
    file = sweep_file(tmp_path, base=tiny(), search={"space": SPACE})
    assert runs_of(file, override)[0] == f"fgsm_rs: a search over {keys}"


def test_an_override_reaches_into_a_named_variant():
    whole, edited = runs_of("quickstart"), runs_of("quickstart", "grid.recipe.FGSM.epochs=3")
    assert [old == new for old, new in zip(whole, edited, strict=True)].count(False) == 2
    assert runs_of("quickstart", "grid.recipe.FGSM=null") == whole[2:]


def test_removing_a_misspelt_axis_is_refused(tmp_path):
    done = dry_run(sweep_file(tmp_path, base=tiny(), grid=GRID), "grid.optimiser.lr=null")
    assert (done.code, "Did you mean 'optimizer.lr'?" in done.err) == (2, True)


@pytest.mark.parametrize(
    ("child", "overrides"),
    [
        ({"base": {"method.forge_rate": {"start": 0.9, "end": 0.1, "at": 0.5}}}, []),
        ({}, ["base.method.forge_rate.end=0.1"]),
        ({}, ["base.method.forge_rate=linear", "base.method.forge_rate.at=0.3"]),
        ({"grid": {"method.forge_rate.end": [0.1, 0.2]}}, []),
    ],
)
def test_a_key_of_the_forge_rate_takes_effect_or_is_refused(tmp_path, child, overrides):
    sweep_file(tmp_path, "parent", base=FORGING)
    file = sweep_file(tmp_path, extends="parent.yml", **child)
    done = dry_run(file, *overrides)
    assert (done.code, "Add method.forge_rate.schedule: step" in done.err) == (2, True)
    assert runs_of(file, *overrides, "base.method.forge_rate.schedule=step")


def test_a_grid_may_vary_the_forge_rate_s_schedule_alone(tmp_path):
    grid = {"method.forge_rate.schedule": ["constant", "step"]}
    done = dry_run(sweep_file(tmp_path, base=FORGING, grid=grid), "base.method.forge_rate.end=0.1")
    assert (done.code, "warning" in done.err) == (0, False)


def test_a_key_beside_a_schedule_that_ignores_it_gets_a_warning(tmp_path):
    override = "base.method.forge_rate={schedule: constant, end: 0.1}"
    done = dry_run(sweep_file(tmp_path, base=FORGING), override)
    assert (done.code, "forge_rate.end has no effect" in done.err) == (0, True)


RECIPES = {
    "A": {"method": "pgd2"},
    "B": {"method": "n_fgsm", "grid": {"method.noise_ratio": [1, 2], "epochs": [1, 2]}},
}


def cell_names(*overrides, recipes=RECIPES):
    keys = {"base": tiny(), "grid": {"recipe": recipes, "epsilon": [0.1]}}
    cells = make_plan(read_sweep(keys, overrides)).cells
    return [cell.name.removesuffix(" epsilon=0.1") for cell in cells]


def test_an_axis_may_apply_to_one_recipe():
    assert cell_names() == ["A", *(f"B noise_ratio={r} epochs={e}" for r in (1, 2) for e in (1, 2))]
    assert cell_names("base.epochs=5") == ["A", "B noise_ratio=1", "B noise_ratio=2"]
    edits = ["grid.recipe.B.grid.epochs=null", "grid.recipe.B.grid.method.noise_ratio=[3]"]
    assert cell_names(*edits) == ["A", "B noise_ratio=3"]
    huge = {
        "A": {"grid": {key: list(range(1, 1001)) for key in ("epochs", "batch_size", "probe.size")}}
    }
    with pytest.raises(blacksmith.InputError, match="1,000,000,000 runs"):
        cell_names(recipes=huge)


def test_a_recipe_s_own_axis_takes_paths_from_the_file(tmp_path):
    write_folder(tmp_path / "images")
    recipes = {"A": {"data": "folder", "grid": {"data.path": ["images"]}}}
    (cell,) = make_plan(
        read_sweep(sweep_file(tmp_path, base=tiny(), grid={"recipe": recipes}), ())
    ).cells
    assert cell.spec.settings.data.path == str(tmp_path / "images")
