"""A real browser, which reaches nothing but this machine."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)  # MLflow's pages are slow on a busy machine

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
needs_browser = pytest.mark.skipif(BROWSER is None, reason="Chromium is not installed")
_QUIET = [
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def page_at(address, width=1440, **options):
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=BROWSER, args=_QUIET) as browser,
    ):
        page = browser.new_page(viewport={"width": width, "height": 900}, **options)
        page.goto(address)
        yield page
