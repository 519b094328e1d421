"""What helps to write a sweep: `init`, `schema`, `--version` and the shell's completion."""

import json
import os
import re
import subprocess
import tomllib

import jsonschema
import pytest

from blacksmith.common.yaml_text import load_yaml
from blacksmith.sweeps.sweep_file.reading import PRESETS
from tests.manual import files_in
from tests.support import BLACKSMITH, ROOT, command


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
    assert "6 cells × 60 runs" in command("run", file, "--dry-run").out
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
