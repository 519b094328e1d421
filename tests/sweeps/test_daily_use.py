"""The small commands, a label for local data, and an axis of one recipe."""

import html
import json
import os
import re
import shutil
import subprocess
import threading
import tomllib
from dataclasses import replace

import jsonschema
import pytest
import torch

import analysis
import blacksmith
from sweeps.commands.time_left import seconds_left
from sweeps.storage.locking import driver_lock
from sweeps.storage.sweep_folder import SweepFolder
from sweeps.sweep_file.plan import make_plan
from sweeps.sweep_file.reading import PRESETS, read_sweep
from sweeps.sweep_file.yaml_text import load_yaml
from tests.manual import files_in
from tests.pictures import write_folder
from tests.support import BLACKSMITH, ROOT, command, grid_without_ray, sweep_file, tiny
from trainable.storage.record import Record
from trainable.storage.store import Store

KEYS = {"base": tiny(), "grid": {"method": ["fgsm_rs", "pgd2"]}, "seeds": [0, 1]}
RECIPES = {
    "A": {"method": "pgd2"},
    "B": {"method": "n_fgsm", "grid": {"method.noise_ratio": [1, 2], "epochs": [1, 2]}},
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    grid_without_ray(KEYS, folder)
    return folder


@pytest.fixture
def sweep(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "sweep")


def test_the_version_is_the_package_s():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert command("--version").out == f"blacksmith-sweeps {version}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("sta", "status"),
        ("run quick", "quickstart"),
        ("run mi", "mine.yaml"),
        ("report a --sp", "--spec"),
        ("list pre", "presets"),
    ],
)
def test_the_shell_completes(tmp_path, typed, offered):
    (tmp_path / "mine.yaml").touch()
    asked = {
        "_BLACKSMITH_COMPLETE": "complete_bash",
        "COMP_WORDS": f"blacksmith {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    done = subprocess.run(
        BLACKSMITH, env=os.environ | asked, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.split() == [offered]


def test_init_writes_a_valid_sweep_also_with_its_options_on_and_overwrites_nothing(tmp_path):
    file = tmp_path / "new.yaml"
    assert command("init", file).code == 0
    assert "6 runs" in command("run", file, "--dry-run").out
    text = re.sub(
        r"^( *)# (search:|  \w|    \w|resources:|epsilon:)", r"\1\2", file.read_text(), flags=re.M
    )
    file.write_text(text)
    assert "6 cells × 20 candidates" in command("run", file, "--dry-run").out
    assert (command("init", file).code, file.read_text()) == (2, text)


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(command("schema").out)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_the_schema_accepts_every_preset_and_the_manual_s_sweeps(validator):
    texts = [
        file.read_text() for file in (*PRESETS.glob("*.yaml"), PRESETS.parent / "template.yaml")
    ]
    texts += [
        files_in("docs/own-code.md")["mine.yaml"],
        files_in("docs/tutorial.md")["shapes.yaml"],
    ]
    for page in ("sweep-files", "search", "evaluation"):
        texts.append(
            re.search(r"```yaml\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S)[1]
        )
    for text in texts:
        validator.validate(load_yaml(text, "a sweep"))


@pytest.mark.parametrize(
    "text",
    [
        "seed: [0]",
        "base: {epoch: 3}",
        "base: {epsilon: big}",
        "base: {on_collapse: halt}",
        "base: {optimizer.lr: high}",
        "base: {method: {name: pgd2, forge_rate: 0.5}}",
        "grid: {recipe: {A: {epoch: 3}}}",
        "grid: {epochs: [a]}",
        "evaluate: [{name: pgd10, stepp: 0.1}]",
    ],
)
def test_the_schema_finds_a_mistake(validator, text):
    assert not validator.is_valid(load_yaml(text, "a sweep"))


def test_the_schema_offers_names_defaults_and_explanations(validator):
    settings = validator.schema["definitions"]["settings"]["properties"]
    assert "trades" in settings["method"]["anyOf"][0]["anyOf"][0]["enum"]
    assert "method.forge_rate.start" in settings
    assert (
        settings["epochs"]["default"],
        "multiple" in settings["epsilon_scale"]["description"],
    ) == (30, True)


def test_the_time_left_is_the_work_left_over_the_runs_at_once(sweep):
    folder = SweepFolder.at(sweep)

    def after(run, *moments):
        rows = [{"train_seconds": 8, "probe_seconds": 2, "timestamp": moment} for moment in moments]
        return replace(run, record=Record(history=rows))

    first, *others = folder.runs()
    waiting = [after(run) for run in others]
    assert seconds_left(folder, [after(first), *waiting], now=0) is None
    assert seconds_left(folder, [after(first, 10, 20), *waiting], now=21) == 10 * 10
    assert (
        seconds_left(folder, [after(first, 10, 20), after(others[0], 12), *waiting[1:]], now=21)
        == 9 * 10 / 2
    )


def test_watch_shows_the_time_left_and_ends_with_the_launch(sweep, monkeypatch):
    run = SweepFolder.at(sweep).runs()[0]
    history = [run.record.history[0] | {"train_seconds": 400}]
    run.folder.commit(Record(history=history))
    is_held, has_looked = threading.Event(), threading.Event()

    def launch():
        with driver_lock(Store.at(sweep)):
            is_held.set()
            has_looked.wait(60)

    driver = threading.Thread(target=launch)
    driver.start()
    is_held.wait(60)
    monkeypatch.setattr(
        "sweeps.commands.status.time.sleep", lambda _: (has_looked.set(), driver.join())
    )
    first, second, *_ = command("status", sweep, "--watch").out.splitlines()
    assert re.match(r"sweep: running\. .* About 0:0\d:\d\d of training left", first)
    assert second.startswith("sweep: stopped; run it again")


def exported_id(folder):
    return json.loads((folder / "settings.json").read_text())["run_id"]


def test_export_by_recipe_and_seed_or_the_best_on_validation(sweep, tmp_path):
    runs = analysis.load(sweep).runs
    assert command("export", sweep, tmp_path / "a", "--recipe", "pgd2", "--seed", 1).code == 0
    assert exported_id(tmp_path / "a") == runs["run_id"][3]
    assert command("export", sweep, tmp_path / "b", "--best").code == 0
    scores = runs.set_index("run_id")["val_short_cascade"]
    assert scores[exported_id(tmp_path / "b")] == scores.max()
    assert torch.jit.load(tmp_path / "b/model.pt")(torch.zeros(1, 1, 8, 8)).shape == (1, 10)
    assert "4 runs fit" in command("export", sweep, tmp_path / "c").err


def test_the_best_is_not_chosen_across_radii(tmp_path):
    grid_without_ray({"base": tiny(epochs=1), "grid": {"epsilon": [0.1, 0.2]}}, tmp_path / "out")
    assert "differ in epsilon" in command("export", tmp_path / "out", tmp_path / "a", "--best").err
    assert (
        command(
            "export", tmp_path / "out", tmp_path / "a", "--best", "--recipe", "epsilon=0.2"
        ).code
        == 0
    )


def test_clean_asks_first_and_keeps_listed_runs_parents_and_the_user_s_files(sweep, monkeypatch):
    assert "nothing to free" in command("clean", sweep).out
    ids = analysis.load(sweep).runs["run_id"].tolist()
    variants = {"A": {}, "B": {"init": str(sweep / "runs" / ids[3])}}
    child = grid_without_ray(KEYS | {"grid": {"recipe": variants}, "seeds": [0]}, sweep).runs[
        "run_id"
    ][1]
    (sweep / "runs/notes").mkdir()
    table = command("report", sweep).out
    monkeypatch.setattr("typer.confirm", lambda _: False)
    named = ("--run", ids[1], "--run", ids[2])
    asked = command("clean", sweep, *named).out
    assert f"{ids[1]}  fgsm_rs seed=1 (finished)" in asked
    assert len(list((sweep / "runs").iterdir())) == 6
    assert command("clean", sweep, "--run", ids[3], "--yes").code == 2
    assert "Freed" in command("clean", sweep, *named, "--yes").out
    assert {path.name for path in (sweep / "runs").iterdir()} == {ids[0], ids[3], child, "notes"}
    assert command("report", sweep).out == table


def test_clean_refuses_a_live_or_a_damaged_sweep(sweep):
    with driver_lock(Store.at(sweep)):
        assert "in use" in command("clean", sweep, "--yes").err
    next(sweep.glob("runs/*/raw-*")).unlink()
    assert "Mend that" in command("clean", sweep, "--yes").err


def test_a_label_names_local_data_and_changes_no_id(tmp_path):
    write_folder(tmp_path / "images")
    data = {"name": "folder", "path": str(tmp_path / "images")}
    ids = set()
    for label in (None, "My lines"):
        runs = blacksmith.train(
            tiny(epochs=1) | {"data": data | {"label": label}}, out=tmp_path / "run"
        ).runs
        ids.add(runs["run_id"][0])
    assert (len(ids), runs["dataset"][0]) == (1, "My lines")
    assert "Results on My lines" in command("report", tmp_path / "run", "--format", "latex").out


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


def test_a_report_of_two_sweeps_has_a_sweep_file_for_each(sweep, tmp_path):
    search = shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "search")
    page = command("report", sweep, search, "--format", "html").out
    for text, folder in zip(
        re.findall(r"<pre>(.*?)</pre>", page, re.S), (sweep, search), strict=True
    ):
        (tmp_path / "again.yaml").write_text(html.unescape(text))
        assert read_sweep(tmp_path / "again.yaml", ()).base == SweepFolder.at(folder).sweep.base
