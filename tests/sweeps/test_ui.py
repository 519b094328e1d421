"""What `blacksmith ui` puts into MLflow, and MLflow and the report in a real browser."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

import blacksmith
from blacksmith.analysis.choices import palette
from blacksmith.sweeps.commands.ui import bring_up_to_date
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from tests.support import ROOT, command, ended, free_port, grid_without_ray, start, tiny
from tests.sweeps.helpers import tracked

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
needs_browser = pytest.mark.skipif(BROWSER is None, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    keys = {"base": tiny(), "grid": {"method": ["natural", "pgd2"]}, "seeds": [0, 1]}
    grid_without_ray(keys, folder)
    return folder


def mirrored(folder):
    stored = SweepFolder.at(folder)
    bring_up_to_date(stored, warn=pytest.fail)
    return tracked(folder, stored.sweep.name)


def test_the_selected_weights_figures_are_the_table_s_and_the_colours_the_report_s(grid):
    _, _, children = mirrored(grid)
    runs = blacksmith.load(grid).runs.set_index("run_id")
    for child in children:
        row = runs.loc[child.data.tags["blacksmith.run_id"]]
        figures = [
            child.data.metrics[key]
            for key in ("test_pgd10", "selected_val_pgd", "selected_val_clean")
        ]
        assert figures == row[["pgd10", "val_pgd", "val_clean"]].tolist()
        assert child.data.tags["mlflow.runColor"] == palette.colour(int(row["method"] == "pgd2"))


def test_a_second_look_keeps_the_durations_and_rebuilds_deleted_artifacts(grid):
    def look():
        client, parent, children = mirrored(grid)
        return {
            run.info.run_id: (
                run.info.end_time - run.info.start_time,
                sorted(file.path for file in client.list_artifacts(run.info.run_id)),
            )
            for run in (parent, *children)
        }

    first = look()
    (parent, files), *children = first.values()
    assert parent >= max(duration for duration, _ in children) > 0
    assert (files, children[0][1]) == (
        ["report.html", "sweep.yaml"],
        ["curves.csv", "settings.json", "weights.safetensors"],
    )
    shutil.rmtree(grid / "mlartifacts")
    assert look() == first
    own = next(grid.glob("mlartifacts/*/artifacts")) / "my-notes.txt"
    own.touch()
    assert "MLflow's copies" in command("clean", grid, "--yes").out
    assert own.exists()
    assert not list(grid.glob("mlartifacts/*/artifacts/weights.safetensors"))
    own.unlink()
    assert look() == first


def test_each_candidate_has_a_colour_and_the_winner_a_tag(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "search")
    tags = [child.data.tags for child in mirrored(folder)[2]]
    colours = {(tag.get("candidate"), tag["mlflow.runColor"]) for tag in tags}
    assert len(colours) == len(dict(colours)) == len({colour for _, colour in colours}) > 2
    (winner,) = {tag["candidate"] for tag in tags if tag.get("tuning") == "tuned"}
    for tag in tags:
        assert (tag.get("winner") == "true") == (tag.get("candidate") == winner)


@contextmanager
def page_at(address, **options):
    """The browser reaches nothing but this machine."""
    quiet = [
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=BROWSER, args=quiet) as browser,
    ):
        page = browser.new_page(**options)
        page.goto(address)
        yield page


@needs_browser
@pytest.mark.slow
def test_the_printed_address_lists_the_runs_with_the_most_robust_first(grid):
    runs = blacksmith.load(grid).runs
    robust = {f"{run.method} seed={run.seed}": run.cascade for run in runs.itertuples()}
    server = start("ui", grid, "--port", free_port())
    try:
        with page_at(
            server.stdout.readline().strip(), viewport={"width": 1600, "height": 900}
        ) as page:
            links = page.get_by_role("link", name="seed=")
            expect(links).to_have_count(4, timeout=120_000)
            shown = sorted(links.all(), key=lambda link: link.bounding_box()["y"])
            assert [robust[link.inner_text()] for link in shown] == sorted(
                robust.values(), reverse=True
            )
    finally:
        server.terminate()
        ended(server)


@needs_browser
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_report_on_a_phone_keeps_its_header_and_names_in_view(tmp_path, monkeypatch, scheme):
    monkeypatch.setattr("blacksmith.analysis.report.page.all_plots", lambda _: [])
    rows = [
        f"a_model_with_a_long_name,method_{n},{seed},{80 + n % 7},{40 + seed + n / 4},30,20,100"
        for n in range(40)
        for seed in (0, 1)
    ]
    (tmp_path / "a.csv").write_text(
        "\n".join(["model,method,seed,clean,pgd10,pgd50,apgd,train_seconds", *rows])
    )
    (tmp_path / "a.html").write_text(
        blacksmith.report(tmp_path / "a.csv", format="html", rows="model")
    )
    options = {"viewport": {"width": 400, "height": 800}, "color_scheme": scheme}
    with page_at((tmp_path / "a.html").as_uri(), **options) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 400
        assert page.locator("h2").first.inner_text() == "Findings"
        table = page.locator(".wide")
        table.scroll_into_view_if_needed()
        assert (
            table.evaluate(
                "t => { t.scrollTo(1e4, 1e4); return Math.min(t.scrollLeft, t.scrollTop) }"
            )
            > 100
        )
        frame, header, name = (
            part.bounding_box()
            for part in (table, page.locator("thead"), page.locator("tbody .names").last)
        )
        assert (header["y"], name["x"]) == pytest.approx((frame["y"], frame["x"]), abs=1)
        assert name["width"] < 200
        lightness = "(e, key) => +getComputedStyle(e)[key].match(/\\d+/)[0]"
        cell = page.locator("tbody .names").last
        text, ground = (cell.evaluate(lightness, key) for key in ("color", "backgroundColor"))
        assert (text - ground if scheme == "dark" else ground - text) > 150
