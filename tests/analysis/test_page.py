"""The report's page in a real browser, and what a notebook shows."""

import io
import pickle
import re

import pandas as pd
import pytest
from pypdf import PdfReader

import blacksmith
from tests.browser import needs_browser, page_at

LONG_NAME = "vit_base_patch16_224.augreg_in21k_ft_in1k"
METRICS = ["clean", "pgd10", "pgd20", "pgd50", "apgd", "cascade", "autoattack"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """42 rows of 21 figures, each of which is there only once."""
    places = [(n, radius, seed) for n in range(42) for radius in range(3) for seed in (0, 1)]
    lines = [",".join(["model", "method", "epsilon", "seed", *METRICS])]
    for n, radius, seed in places:
        figures = [90 - 10 * column - radius - n / 100 + seed - 0.5 for column in range(7)]
        names = [LONG_NAME, f"method_{n}", f"{4 * radius + 4}/255", seed]
        lines.append(",".join(map(str, names + figures)))
    file = tmp_path_factory.mktemp("page") / "wide.csv"
    file.write_text("\n".join(lines))
    return file


@pytest.fixture(scope="module")
def wide_page(results):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("blacksmith.analysis.report.page.all_plots", lambda _: [])
        text = blacksmith.report(results, format="html", rows="model", columns="epsilon,metric")
    results.with_suffix(".html").write_text(text)
    return results.with_suffix(".html").as_uri()


@needs_browser
@pytest.mark.parametrize(("width", "scheme"), [(390, "dark"), (820, "light")])
def test_names_and_the_header_stay_in_view_and_leave_room_for_numbers(wide_page, width, scheme):
    with page_at(wide_page, width, color_scheme=scheme) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == width
        table = page.locator(".wide")
        table.scroll_into_view_if_needed()
        first = page.locator("tbody td").first.bounding_box()
        assert first["x"] + first["width"] < width - 16
        scrolled = "t => { t.scrollTo(1e4, 1e4); return Math.min(t.scrollLeft, t.scrollTop) }"
        assert table.evaluate(scrolled) > 100
        frame, header = table.bounding_box(), page.locator("thead").bounding_box()
        model, method = (
            c.bounding_box() for c in page.locator(".results tbody tr:last-child th").all()
        )
        assert (header["y"], model["x"]) == pytest.approx((frame["y"], frame["x"]), abs=1)
        assert method["x"] == pytest.approx(model["x"] + model["width"], abs=1)
        lightness = "(e, key) => +getComputedStyle(e)[key].match(/\\d+/)[0]"
        cell = page.locator("tbody .names").last
        text, ground = (cell.evaluate(lightness, key) for key in ("color", "backgroundColor"))
        assert (text - ground if scheme == "dark" else ground - text) > 150


@needs_browser
def test_a_copied_table_has_a_cell_for_each_name_and_a_printed_one_every_figure(wide_page, results):
    copy = "t => { getSelection().selectAllChildren(t); return getSelection().toString() }"
    with page_at(wide_page) as page:
        copied = page.locator("tbody").first.evaluate(copy).strip().splitlines()
        pages = PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
    assert len(copied) == 42
    assert copied[1].split("\t")[:3] == [LONG_NAME, "method_1", "89.99 ± 0.71"]
    printed = re.findall(r"(\d\d\.\d\d) ?±", " ".join(page.extract_text() for page in pages))
    assert sorted(printed) == sorted(
        f"{mean:.2f}" for mean in blacksmith.summarize(results)["mean"]
    )
    assert len(printed) == 42 * 21


@needs_browser
def test_tables_and_figures_download_from_the_one_file_and_plots_follow_dark_mode(sweep, tmp_path):
    (tmp_path / "alone.html").write_text(blacksmith.report(sweep, format="html"))

    def downloaded(page, kind):
        with page.expect_download() as download:
            page.get_by_role("link", name=kind).first.click()
        return download.value.path().read_bytes()

    with page_at((tmp_path / "alone.html").as_uri(), color_scheme="dark") as page:
        assert downloaded(page, "LaTeX").decode() == blacksmith.report(sweep, format="latex")
        assert downloaded(page, "CSV").decode() == blacksmith.report(sweep, format="csv")
        (figure,) = PdfReader(io.BytesIO(downloaded(page, "PDF"))).pages
        assert "pgd2" in figure.extract_text()
        assert page.get_by_role("link", name="PDF").count() == page.locator("img").count() > 3
        picture = page.locator("img").first
        assert "invert" in picture.evaluate("e => getComputedStyle(e).filter")
        page.emulate_media(media="print")
        assert picture.evaluate("e => getComputedStyle(e).filter") == "none"


def test_the_findings_follow_the_table_s_options(results, monkeypatch):
    monkeypatch.setattr("blacksmith.analysis.report.page.all_plots", lambda _: [])
    only = {"method": ["method_30", "method_0"], "epsilon": "4/255"}
    page = blacksmith.report(results, format="html", confidence=0.8, digits=1, only=only)
    findings = page.partition("<h2>Results")[0]
    assert "method_0 is the best of 2 recipes, with 30.0% under autoattack" in findings
    assert re.search(r"by 0\.3 points, .*\(80% interval from -\d\.\d to \+\d\.\d\)", findings)


def test_a_notebook_shows_a_report_as_a_table_and_a_plot_as_a_figure(sweep):
    table = blacksmith.report(sweep, names={"pgd2": "<b>mine"})
    views = table._repr_mimebundle_()
    assert views["text/plain"] == table == pickle.loads(pickle.dumps(table))
    assert "<td>&lt;b&gt;mine</td>" in views["text/html"]
    assert views["text/html"].count("<tr>") == 3
    assert blacksmith.plot(sweep)._repr_mimebundle_()["image/png"].startswith(b"\x89PNG")


def test_a_dry_run_in_python_gives_the_plan_and_writes_nothing(tmp_path):
    plan = blacksmith.run("quickstart", ["seeds=[4]"], out=tmp_path / "out", dry_run=True)
    assert plan.runs["seed"].tolist() == [4, 4, 4]
    assert pd.isna(plan.runs["outcome"]).all()
    assert all(run_id in str(plan) for run_id in plan.runs["run_id"])
    assert not (tmp_path / "out").exists()
