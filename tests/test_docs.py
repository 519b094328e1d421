"""The manual keeps up with the product."""

import re

import pytest

from sweeps.sweep_file.plan import make_plan
from sweeps.sweep_file.reading import presets, read_sweep
from tests.support import ROOT
from trainable.methods.registry import METHODS, is_built_in
from trainable.run.settings import RunSettings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_each_method_has_a_row_with_its_settings():
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)", (ROOT / "docs/methods.md").read_text(), re.M))
    for name, method in METHODS.items():
        if is_built_in(method):
            settings = set(method.Settings.model_fields) - {"name", "file"}
            assert set(re.findall(r"`(\w+)`", rows[name].split("|")[1])) == settings
            assert method.citation in rows[name]


def test_each_setting_and_preset_is_named():
    text = "".join(page.read_text() for page in PAGES)
    assert [
        name for name in [*RunSettings.model_fields, *presets()] if f"{name}`" not in text
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_example_sweep_file_is_valid(tmp_path):
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/sweep-files.md").read_text(), re.S)
    (tmp_path / "example.yaml").write_text(example[1])
    assert (
        len(make_plan(read_sweep(tmp_path / "example.yaml", ["base.model=small_vit"])).cells) == 4
    )
