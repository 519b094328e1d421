"""What `blacksmith ui` puts into MLflow, and MLflow's pages in a real browser."""

import html
import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

import blacksmith
from blacksmith.analysis.choices import palette
from tests.browser import needs_browser, page_at
from tests.support import ROOT, command, ended, free_port, grid_without_ray, start, tiny
from tests.sweeps.helpers import mirrored
from tests.sweeps.searching import RATES, drive

SEARCH = {
    "name": "rates",
    "base": tiny(epochs=4, epsilon=0.02, batch_size=16, optimizer={"lr": 0.002}),
    "search": {"budget": 12, "space": RATES},
    "asha": {"quorum": 1},
}


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    keys = {"base": tiny(), "grid": {"method": ["natural", "pgd2"]}, "seeds": [0, 1]}
    grid_without_ray(keys, folder)
    return folder


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    drive(folder, **SEARCH)
    return folder


def test_the_selected_weights_figures_are_the_table_s_and_the_colours_the_report_s(grid):
    client, _, children = mirrored(grid)
    runs = blacksmith.load(grid).runs.set_index("run_id")
    for child in children:
        row = runs.loc[child.data.tags["blacksmith.run_id"]]
        figures = [
            child.data.metrics[key]
            for key in ("test_pgd10", "selected_val_pgd", "selected_val_clean")
        ]
        assert figures == row[["pgd10", "val_pgd", "val_clean"]].tolist()
        points = client.get_metric_history(child.info.run_id, "selected_val_pgd")
        assert [point.step for point in points] == [row["selected_epoch"]]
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


def test_every_run_of_a_search_has_a_score_and_none_that_was_stopped_is_above_the_advised(search):
    _, parent, children = mirrored(search)
    (advice,) = blacksmith.load(search).searches
    stopped = [child for child in children if child.data.tags["outcome"] != "finished"]
    advised = [child for child in children if child.data.tags["advised"] == "true"]
    assert "pruned" in {child.data.tags["outcome"] for child in stopped}
    assert {child.data.metrics["score"] for child in stopped} == {0}
    assert advised
    assert min(run.data.metrics["score"] for run in (parent, *advised)) > 0
    assert all("candidate_rank" in child.data.metrics for child in children)
    rate = str((advice.values or advice.defaults)["optimizer.lr"])
    assert {run.data.params["optimizer.lr"] for run in (parent, *advised)} == {rate}
    assert advice.sentences[0] in html.unescape(parent.data.tags["mlflow.note.content"])


def test_new_advice_gets_a_new_parent_which_keeps_the_user_s_tags(search, tmp_path, monkeypatch):
    folder = shutil.copytree(search, tmp_path / "copy")
    client, earlier, _ = mirrored(folder)
    client.set_tag(earlier.info.run_id, "reviewed", "yes")
    view = "blacksmith.sweeps.tracking.search_view.SearchView"
    monkeypatch.setattr(f"{view}.advised_values", lambda _: {"optimizer.lr": 7})
    _, parent, children = mirrored(folder)
    assert (parent.data.params, parent.data.tags["reviewed"]) == ({"optimizer.lr": "7"}, "yes")
    assert {child.data.tags["mlflow.parentRunId"] for child in children} == {parent.info.run_id}


def test_a_search_s_candidates_are_values_and_tables_and_its_answer_outlives_a_join(search, grid):
    (advice,) = blacksmith.load(search).searches
    runs = blacksmith.load(search).runs.query("role == 'search'")
    for candidate in advice.candidates:
        own = runs[runs["candidate"] == candidate.number]
        assert candidate.outcomes == dict(zip(own["seed"], own["outcome"], strict=True))
        assert {candidate.values["optimizer.lr"]} == set(own["optimizer.lr"])
    latex = command("report", search, "--candidates", "--format", "latex").out
    assert latex.count(r"\\") == 1 + len(advice.candidates)
    assert re.search(r"0 \(defaults\) & 0\.002 &", latex)
    assert command("report", grid, "--candidates").code == 2

    joined = " ".join(command("report", grid, search).out.split())
    assert f"The answer in fgsm_rs of rates: {advice.sentences[0]}" in joined
    assert '"default" is optimizer.lr=0.002' in joined
    assert "The answer" not in command("report", grid, search, "--only", "method=pgd2").out


def test_a_lost_run_says_so_in_its_name(tmp_path):
    base = tiny(epsilon=0.9, epochs=1, data={"val_size": 100})
    grid_without_ray({"base": base, "evaluate": []}, tmp_path)
    (child,) = mirrored(tmp_path)[2]
    assert (child.info.run_name, child.info.status) == ("fgsm_rs seed=0 (never robust)", "FINISHED")


@contextmanager
def shown(*folders):
    server = start("ui", *folders, "--port", free_port())
    try:
        with page_at(server.stdout.readline().strip()) as page:
            page.get_by_role("link", name="seed=").first.wait_for(timeout=120_000)
            yield page
    finally:
        server.terminate()
        assert "Starting MLflow's server" in ended(server).err


def column(page, title):
    """Its cells from the top down, if it is within the window."""
    header = page.locator(".ag-header-cell").filter(has_text=re.compile(rf"^\s*{title}\s*$"))
    expect(header).to_be_in_viewport(ratio=1)
    cells = page.locator(f".ag-cell[col-id='{header.get_attribute('col-id')}']")
    return [cell.inner_text() for cell in sorted(cells.all(), key=lambda c: c.bounding_box()["y"])]


@needs_browser
@pytest.mark.slow
def test_a_folder_of_sweeps_opens_on_their_results_and_clicks_stay_among_the_runs(
    grid, sweep, tmp_path
):
    shutil.copytree(grid, tmp_path / "other")
    runs = [blacksmith.load(folder).runs for folder in (grid, sweep)]
    with shown(tmp_path) as page:
        expect(page.get_by_role("link", name="seed=")).to_have_count(8)
        robust = sorted([*runs[0]["cascade"], *runs[1]["cascade"]], reverse=True)
        assert list(map(float, column(page, "test_cascade")[:8])) == pytest.approx(robust)
        assert sorted(column(page, "seed")[:8]) == ["0"] * 4 + ["1"] * 4
        assert set(column(page, "outcome")[:8]) == {"finished"}
        page.get_by_role("link", name="seed=").first.click()
        expect(page.get_by_text("digits (")).to_be_visible()
        page.get_by_role("link", name="sweep", exact=True).nth(1).click()  # the breadcrumb
        expect(page.get_by_role("link", name="seed=")).to_have_count(8)
        assert len(column(page, "test_clean")) >= 8


@needs_browser
@pytest.mark.slow
def test_a_search_opens_on_its_scores_and_its_chart_has_no_run_above_the_best(search):
    children = mirrored(search)[2]
    scores = sorted((child.data.metrics["score"] for child in children), reverse=True)
    with shown(search) as page:
        assert float(column(page, "score")[0]) == pytest.approx(scores[0])
        page.locator("label:has(input[value=CHART])").click()
        chart = page.locator(".parcoords")
        expect(chart).to_contain_text(re.compile("optimizer.lr.*score"))
        axis = chart.locator(".dimension").filter(has_text="score").locator(".domain")
        line, canvas = axis.bounding_box(), chart.locator("canvas.foreground")
        # The heights at which lines end on the axis, from 0 at its foot to 1 at its top.
        ends = canvas.evaluate(
            """(canvas, [x, foot, height]) => {
                const box = canvas.getBoundingClientRect();
                const drawn = canvas.getContext("2d");
                const column = drawn.getImageData(x - box.x - 2, 0, 1, canvas.height);
                const rows = [...Array(canvas.height).keys()].filter(y => column.data[4 * y + 3]);
                return rows.map(y => (foot - box.y - y) / height);
            }""",
            [line["x"] + line["width"] / 2, line["y"] + line["height"], line["height"]],
        )
        expected = {score / scores[0] for score in scores}
        assert all(min(abs(end - height) for end in ends) < 0.03 for height in expected)
        assert all(min(abs(end - height) for height in expected) < 0.03 for end in ends)

        page.get_by_role("link", name="rates", exact=True).last.click()
        page.goto(
            page.url.partition("#")[0]
            + page.get_by_role("link", name="advised values").get_attribute("href")
        )
        advised = sum(child.data.tags["advised"] == "true" for child in children)
        expect(page.get_by_role("link", name="seed=")).to_have_count(advised)
