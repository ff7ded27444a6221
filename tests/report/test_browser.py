"""The report in a real browser, on screen and on paper."""

import base64
import re
import shutil

import pytest

from federation.reporting import render_report
from tests.report.studies import HOSTILE

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
CONTACT_NOTHING = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
A4_TEXT_WIDTH = 680

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=CONTACT_NOTHING)
        yield browser
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens report.html with none of its sibling files, and fails on any request or complaint."""
    page, file, noticed = browser.new_page(offline=True), tmp_path / "report.html", []
    page.on("request", lambda request: request.url == file.as_uri() or noticed.append(request.url))
    page.on("console", lambda message: noticed.append(message.text))

    def show(results):
        file.write_bytes(render_report(results)["report.html"])
        page.goto(file.as_uri())
        return page

    yield show
    page.close()
    assert [item for item in noticed if not item.startswith("data:")] == []


def overflowing(page, selector):
    return page.eval_on_selector_all(
        selector, "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.innerText)"
    )


@pytest.mark.parametrize("study", ["hostile", "twenty", "binary"])
def test_the_report_fits_screen_and_paper(show, request, study):
    page = show(request.getfixturevalue(study))
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator(".headline").first.bounding_box()["y"] < 250
    assert overflowing(page, "html, .scroll") == []

    page.set_viewport_size({"width": 375, "height": 700})
    assert overflowing(page, "html, .scroll") == []
    scales = page.evaluate("[...document.images].map(image => image.width / image.naturalWidth)")
    assert min(scales) > 0.9

    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_TEXT_WIDTH, "height": 1000})
    assert overflowing(page, "html, .scroll") == []
    assert page.pdf(prefer_css_page_size=True).startswith(b"%PDF")


def test_names_stay_text(show, hostile):
    page = show(hostile)
    text = page.text_content("body")
    names = [*HOSTILE["sites"], *HOSTILE["features"].values(), *HOSTILE["levels"], *hostile["absent"]]
    assert [name for name in names if name not in text] == []
    assert page.title().startswith(hostile["study"]["name"])
    assert page.locator("script, i, u, td b, th b, img:not([src^='data:'])").count() == 0
    assert page.evaluate("window.ran") is None


@pytest.mark.parametrize("study", ["hostile", "twenty"])
def test_no_label_leaves_its_figure_or_covers_another(browser, request, study):
    page = browser.new_page(offline=True)
    files = render_report(request.getfixturevalue(study))
    inline = re.findall(r"image/svg\+xml;base64,([^\"]+)", files["report.html"].decode())
    page.set_content("".join(base64.b64decode(svg).decode() for svg in inline))
    outside = page.eval_on_selector_all(
        "text",
        """all => all.filter(label => {
            const box = label.getBoundingClientRect(), frame = label.closest("svg").getBoundingClientRect();
            return Math.max(frame.left - box.left, box.right - frame.right,
                            frame.top - box.top, box.bottom - frame.bottom) > 1.5;
        }).map(label => label.textContent)""",
    )
    assert page.locator("text").count() > 100 and outside == []
    covered = page.eval_on_selector_all(
        "text",
        """all => all.map(label => [label.textContent, label.getBoundingClientRect()]).flatMap(
            ([text, a], index, boxes) => boxes.slice(0, index).filter(([_, b]) =>
                Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 &&
                Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3
            ).map(([other]) => [text, other]))""",
    )
    assert covered == []
    page.close()
