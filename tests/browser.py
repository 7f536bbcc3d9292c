"""The HTML report in headless Chromium, for the tests of it."""

import shutil

import numpy as np
import pandas as pd
import pytest

import gputree
from tests.support import noisy_table, unavailable

X, SIGNAL = noisy_table(600, 3)
FRAME = pd.DataFrame({"age": X[:, 0], "debt": X[:, 1], "town": np.resize(["Bonn", "Ulm", "Kiel"], 600)})


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        unavailable("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-quic"])


@pytest.fixture
def report(browser, tmp_path):
    page, problems = browser.new_page(offline=True), []
    page.on("pageerror", problems.append)
    page.on("console", problems.append)
    page.on("request", lambda request: request.url.endswith("report.html") or problems.append(request.url))

    def show(model, *rows, **options):
        (tmp_path / "report.html").write_text(gputree.export_html(model, *rows, **options), "utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield show
    page.close()
    assert not problems


def texts(page, selector):
    return page.locator(selector).all_text_contents()


# Playwright's own `fill` would take a minute over so many rows.
FILL_IN = """rows => rows.map(row => {
    for (const label of document.querySelectorAll(".field .name")) {
        const text = row[label.textContent], control = label.control;
        if (control.options) {
            const place = words => [...control.options].findIndex(own => own.text === words);
            const own = place(text ?? "(missing)");
            control.selectedIndex = own < 0 ? place("(another value)") : own;
        } else {
            control.value = text ?? "";
            label.parentNode.querySelector("[type=checkbox]").checked = text === null;
        }
        label.parentNode.dispatchEvent(new Event("input"));
    }
    document.querySelector("#form").dispatchEvent(new Event("input"));
    const lit = [...document.querySelectorAll(".reached")];
    const links = [...document.querySelectorAll("#rules a")];
    const isLit = lit.every(own => own.offsetParent) && lit.at(-1).matches(".leaf");
    return isLit && links.length === 1 ? Number(links[0].hash.split("node=")[1]) : null;
})"""


def typed(cell):
    if isinstance(cell, pd.Timedelta):
        if cell.nanoseconds:
            return f"{cell.value} nanoseconds"
        return ("-" if cell.value < 0 else "") + str(abs(cell))
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


def leaves_by_form(page, table):
    """For each row, the one rule that remains, if its whole path is lit and unfolded."""
    rows = table.astype(object).to_dict("records")
    return page.evaluate(
        FILL_IN,
        [{name: None if pd.isna(cell) else typed(cell) for name, cell in row.items()} for row in rows],
    )
