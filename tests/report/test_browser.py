"""The report in a real browser, on screen and on paper."""

import base64
import shutil

import pytest

from federation.report.render import render_page
from federation.reporting import render_report
from tests.report.studies import HOSTILE, WORLD, run, simulated

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
CONTACT_NOTHING = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
A4_TEXT_WIDTH, A4_TEXT_HEIGHT = 680, 994
SMALLEST_FONT = 10
"""In pixels, which on paper is 7.5 points."""

FAULTS = """([root, frameOf]) => {
    const lines = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
        const node = walker.currentNode, parent = node.parentElement, range = document.createRange();
        const head = parent.closest("thead"), hidden = head && getComputedStyle(head).clipPath != "none";
        if (!node.data.trim() || hidden || !parent.closest(root)) continue;
        range.selectNodeContents(node);
        const size = parseFloat(getComputedStyle(parent).fontSize), scale = parent.getScreenCTM?.();
        for (const box of range.getClientRects())
            lines.push({node, box, size: size * (scale ? Math.hypot(scale.a, scale.b) : 1),
                        frame: parent.closest(frameOf).getBoundingClientRect()});
    }
    lines.sort((a, b) => a.box.top - b.box.top);
    const overlapping = [];
    lines.forEach((a, index) => {
        for (let next = index + 1, b; (b = lines[next]) && b.box.top < a.box.bottom; next++) {
            const across = Math.min(a.box.right, b.box.right) - Math.max(a.box.left, b.box.left);
            const down = Math.min(a.box.bottom, b.box.bottom) - b.box.top;
            // A line's box is taller than its letters, in Arabic and Japanese fonts most of all.
            const spare = [a, b].map(({box, size}) => (box.height - size) / 2);
            if (a.node != b.node && across > 1 && down > spare[0] + spare[1] + 1)
                overlapping.push([a.node.data, b.node.data]);
        }
    });
    const outside = ({box, frame, size}) => Math.max(frame.left - box.left, box.right - frame.right) > 1.5
        || Math.max(frame.top - box.top, box.bottom - frame.bottom) > 0.5 * size;
    return {
        lines: lines.length,
        smallest: Math.min(...lines.map(line => line.size)),
        clipped: lines.filter(outside).map(line => line.node.data),
        overlapping,
    };
}"""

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


def assert_readable(page, root, frame):
    found = page.evaluate(FAULTS, [root, frame])
    assert found["lines"] > 50 and found["smallest"] >= SMALLEST_FONT
    assert (found["clipped"], found["overlapping"]) == ([], [])


def shown_figures(page):
    """As markup that can be measured, each at the size that it has on the page."""
    images = page.evaluate(
        "[...document.images].filter(one => one.checkVisibility()).map(one => [one.src, one.width, "
        "one.height])"
    )
    for source, width, height in images:
        svg = base64.b64decode(source.partition(",")[2]).decode()
        yield svg.replace(
            "<svg ", f'<svg style="display:block;width:{width}px;height:{height}px;margin:30px" '
        )


@pytest.mark.parametrize("study", ["world", "hostile", "twenty"])
def test_every_text_can_be_read_on_a_telephone_on_paper_and_on_a_desk(browser, show, request, study):
    page, figures = show(request.getfixturevalue(study)), browser.new_page(offline=True)
    for media, width in [("screen", 375), ("print", A4_TEXT_WIDTH), ("screen", 1366)]:
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 768})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert_readable(page, "body", "td, th, html")
        figures.set_content("".join(shown_figures(page)))
        assert_readable(figures, "text", "svg")
        if media == "print":
            heights = page.eval_on_selector_all("figure", "all => all.map(one => one.offsetHeight)")
            assert max(heights) < A4_TEXT_HEIGHT
        if study == "world":
            assert "\N{HORIZONTAL ELLIPSIS}" not in figures.text_content("body")
    figures.close()


def test_the_first_screen_has_every_finding_with_its_figure(show):
    analyses = {
        "curves": {"by": "drug"},
        "cox": {"imputations": 2},
        "forest": {"n_estimators": 10},
        "rules": {},
    }
    analyses["causal"] = {"treatment": "drug", "target": "*", "models": "cox"}
    page = show(run(simulated({"north": 200, "south": 200}), horizons=(730,), analyses=analyses))
    for selector, width, height in [(".brief img", 1366, 650), (".brief li", 375, 667)]:
        page.set_viewport_size({"width": width, "height": height})
        boxes = [each.bounding_box() for each in page.locator(selector).all()]
        assert len(boxes) == 5 and all(box["height"] and box["y"] + box["height"] < height for box in boxes)


def test_an_arabic_name_does_not_reorder_the_figures_after_it(browser):
    page = browser.new_page(offline=True)
    sentence = f"46% for {WORLD['stages']['III']}, 66% for others"
    page.set_content(render_page("Report", sentence, [], [], [])["report.html"].decode())
    lefts = page.evaluate(
        """words => words.map(word => {
            const node = document.querySelector("h1").firstChild, range = document.createRange();
            range.setStart(node, node.data.indexOf(word));
            range.setEnd(node, node.data.indexOf(word) + 1);
            return range.getBoundingClientRect().left;
        })""",
        ["46", WORLD["stages"]["III"], "66", "others"],
    )
    assert lefts == sorted(lefts)
    page.close()


def test_names_stay_text(show, hostile):
    page = show(hostile)
    text = page.text_content("body")
    names = [*HOSTILE["sites"], *HOSTILE["features"].values(), *HOSTILE["levels"], *hostile["absent"]]
    assert [name for name in names if name not in text] == []
    assert page.title().startswith(hostile["study"]["name"])
    assert page.locator("script, i, u, td b, th b, img:not([src^='data:'])").count() == 0
    assert page.evaluate("window.ran") is None
