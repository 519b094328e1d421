"""The manual keeps up with the product."""

import re

import pytest

from blacksmith.sweeps.sweep_file.plan import make_plan
from blacksmith.sweeps.sweep_file.reading import presets, read_sweep
from blacksmith.trainable.methods.registry import METHODS, is_built_in
from blacksmith.trainable.run.settings import RunSettings
from docs.make_reference import PAGES as GENERATED
from tests.support import ROOT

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
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("name", GENERATED)
def test_the_reference_is_that_of_the_code(name):
    assert (ROOT / "docs" / name).read_text() == GENERATED[name](), "run `make reference`"


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in readme] == []


def test_the_example_sweep_file_is_valid(tmp_path):
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/sweep-files.md").read_text(), re.S)
    (tmp_path / "example.yaml").write_text(example[1])
    assert (
        len(make_plan(read_sweep(tmp_path / "example.yaml", ["base.model=small_vit"])).cells) == 6
    )


@pytest.mark.parametrize(
    ("page", "fact"),
    [("cluster.md", "AWSServiceRoleForEC2Spot"), ("gpus.md", "NuAT"), ("python.md", "ray_session")],
)
def test_the_manual_states_what_only_a_gpu_or_a_cloud_would_show(page, fact):
    assert fact in (ROOT / "docs" / page).read_text()
