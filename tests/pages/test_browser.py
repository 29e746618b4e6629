"""The pages in headless Chromium, which must be on the path."""

import shutil
from contextlib import contextmanager

import pytest

from anytile import notebook
from tests.pages import examples

pytestmark = pytest.mark.long

PROGRAMS, READ, WRITTEN = range(3)  # the canvases of the example
COLOUR_AT = """(canvas, [x, y, columns, rows]) => {
  const at = [(x + 0.15) / columns * canvas.width, (y + 0.15) / rows * canvas.height];
  const pixel = canvas.getContext("2d").getImageData(...at, 1, 1).data.slice(0, 3);
  return "#" + [...pixel].map((x) => x.toString(16).padStart(2, "0")).join("");
}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        options = ["--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=options)


@pytest.fixture
def opened(browser, tmp_path):
    @contextmanager
    def open_page(html, **options):
        (path := tmp_path / "page.html").write_text(html, encoding="utf-8")
        page, trouble = browser.new_page(**options), []
        page.on("request", lambda x: x.url.startswith(("file:", "blob:")) or trouble.append(x))
        page.on("console", lambda x: x.type != "error" or trouble.append(x))
        for event in ("pageerror", "dialog"):
            page.on(event, lambda x: trouble.append(x))
        page.goto(path.as_uri())
        page.frames[-1].wait_for_selector("body[data-ready]")
        yield page
        assert not trouble

    return open_page


@pytest.fixture(scope="module")
def checked():
    with notebook.check() as view:
        examples.launch_with_a_missing_mask()
    return view


def variable(page, name):
    script = f"getComputedStyle(document.documentElement).getPropertyValue('--{name}')"
    return page.evaluate(script)


def point(canvas, x, y, columns, rows):
    box = canvas.bounding_box()
    canvas.hover(
        position={"x": (x + 0.5) / columns * box["width"], "y": (y + 0.5) / rows * box["height"]}
    )


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_pointing_at_a_program_lights_its_tiles(opened, checked, scheme):
    with opened(checked.html, color_scheme=scheme) as page:
        canvases, status = page.locator("canvas").all(), page.locator(".status")

        def read_at(row, column):
            return canvases[READ].evaluate(COLOUR_AT, [column, row, 24, 16])

        assert (variable(page, "paper") == "#ffffff") == (scheme == "light")
        assert (read_at(0, 0), read_at(8, 0)) == (variable(page, "c0"), variable(page, "c1"))
        point(canvases[PROGRAMS], 1, 0, 2, 3)
        assert status.text_content() == "program (1, 0)"
        assert read_at(8, 0) == variable(page, "c1") and read_at(0, 0) != variable(page, "c0")
        canvases[PROGRAMS].press("ArrowDown")
        assert status.text_content() == "program (1, 1)"


def test_faults_are_marked_and_named(opened, checked):
    with opened(checked.html) as page:
        written, status = page.locator("canvas").nth(WRITTEN), page.locator(".status")
        assert written.evaluate(COLOUR_AT, [1, 1, 24, 16]) == variable(page, "racing")
        assert written.evaluate(COLOUR_AT, [1, 14, 24, 16]) == variable(page, "outside")
        point(written, 1, 1, 24, 16)
        expected = "out, row 1, column 1: written by program (0, 0) and program (0, 2); racing"
        assert status.text_content() == expected
        assert "race" in page.locator("[data-line='12'] .finding b").all_text_contents()
        assert "</script><img src=x" in page.locator("[data-line='11'] code").text_content()


@pytest.mark.parametrize("view", [notebook.profile, notebook.explain])
def test_a_notebooks_frame_on_a_narrow_screen(opened, view):
    with view() as shown:
        examples.launch_with_a_missing_mask()
    with opened(shown._repr_html_(), viewport={"width": 400, "height": 800}) as page:
        frame = page.frames[-1]
        assert frame.locator("canvas").count() == 3 and frame.locator("svg").count() == 1
        assert frame.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_large_random_gathers_stay_under_five_megabytes(opened):
    with notebook.profile() as view:
        examples.launch_random_gathers(4)
    assert 1e6 < len(view.html.encode()) < 5e6
    with opened(view.html) as page:
        assert page.locator("canvas").count() == 16
