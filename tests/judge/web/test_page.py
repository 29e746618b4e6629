"""The page, from a user's clicks and keys to the judge and back."""

import random
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from anytile.judge import catalog, progress
from tests.judge.support import edited

pytestmark = pytest.mark.long

ROW_SUM = catalog.find("row-sum")
SOLUTION = ROW_SUM.solution("triton").read_text()
MARKUP = "</script><img src=x onerror=alert(1)>`${alert(2)}`{{ alert(3) }}"
PASTE = """(editor, text) => {
  const clipboardData = new DataTransfer();
  clipboardData.setData("text/plain", text);
  const options = {clipboardData, bubbles: true, cancelable: true};
  editor.dispatchEvent(new ClipboardEvent("paste", options));
}"""


def expect(locator):
    from playwright.sync_api import expect

    return expect(locator)


def editor_of(page):
    return page.locator(".editor .cm-content")


def write(page, source):
    editor_of(page).press("Control+a")
    editor_of(page).evaluate(PASTE, source)


def click(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def shows(page, text):
    expect(page.get_by_text(text).locator("visible=true").first).to_be_visible()


def result_of(page, button):
    """The banner's text."""
    page.locator(".banner").evaluate_all("(all) => all.forEach((x) => x.classList.add('old'))")
    click(page, button)
    return page.locator(".banner:not(.old)").first.inner_text()


def test_reading_a_problem(server, visit):
    from latex2mathml.converter import convert

    page = visit(server, "")
    shows(page, f"0 of {len(catalog.problems())} solved")
    page.locator(".problem", has_text="Tiled row sum").click()
    expect(page.locator(".formula math")).to_contain_text("∑")
    page.wait_for_function("() => window.did_handshake")
    for text in ("out = [33]", ROW_SUM.requirements[0], ROW_SUM.constraints[0]):
        shows(page, text)
    click(page, "Show hint 1 of 3")
    shows(page, ROW_SUM.hints[0])
    assert ROW_SUM.hints[1][:30] not in page.content() and progress.record_of("row-sum").hints == 1
    for problem in catalog.problems():
        assert "\\" not in convert(" ".join(problem.formulas))  # as an unknown command stays
    click(page, "Solution", "tab")
    shows(page, "once yours is accepted")
    assert "partial +=" not in page.content()
    click(page, "Problem", "tab")
    page.locator(".problem", has_text="Row argmax").click()
    expect(page).to_have_title("Row argmax")


def test_run_with_the_examples_and_with_the_fields(server, visit, tmp_path):
    page = visit(server)
    editor_of(page).press("Control+Enter")
    shows(page, "Failed: unwritten result")
    write(page, SOLUTION)
    assert "Passed 3 of 3" in result_of(page, "Run")
    click(page, "My input")
    field = page.get_by_label("x", exact=True)
    field.fill("[[1, 2], [3]]")
    assert "differ in length" in result_of(page, "Run")
    field.fill("random(2, 100)")
    page.locator(".choice", has_text="tile_size").click()
    click(page, "64", "option")
    assert "Passed" in result_of(page, "Run")
    shows(page, "x of shape (2, 100), dtype = float32, tile_size = 64")
    np.save(tmp_path / "mes données.npy", np.full((1, 7), 3))
    with page.expect_file_chooser() as chooser:
        click(page, ".npy")
    chooser.value.set_files(tmp_path / "mes données.npy")
    expect(field).to_have_value("mes données.npy")
    assert "Passed" in result_of(page, "Run")
    expect(page.locator(".comparison .code")).to_have_text("out[0]2121")
    assert not progress.record_of("row-sum").submissions


def test_a_warm_run_is_quick(server, visit):
    page, times = visit(server), []
    for _ in range(4):  # Each is compiled anew. The best counts, as other tests may run too.
        write(page, edited(SOLUTION, {"axis=0))": f"axis=0) + {random.uniform(1, 9)}e-20)"}))
        start = time.monotonic()
        assert "Passed 3 of 3" in result_of(page, "Run")
        times.append(time.monotonic() - start)
        shows(page, "Which program touched what")
    print(times)
    assert min(times) < 2


def test_a_rejection(server, visit):
    page = visit(server)
    write(page, edited(SOLUTION, {"axis=0))": "axis=0) + (row == 1))"}))
    assert "Rejected: wrong result" in result_of(page, "Submit")
    expect(page.locator(".cm-line.fault")).to_contain_text("tl.store")
    expect(page.locator(".comparison .wrong")).to_contain_text("out[1]")
    expect(page.frame_locator("iframe").locator("canvas")).to_have_count(3)
    write(page, edited(SOLUTION, {"tl.sum": "tl.summ"}))
    assert "Failed: error" in result_of(page, "Run")
    expect(page.locator(".cm-line.fault")).to_contain_text("tl.summ")
    assert str(server.folder) not in page.inner_text("body")


def test_an_accepted_solution(server, visit):
    earlier = progress.Submission(
        0, "accepted", progress.keep_source(b"# an early try"), "CPU", 123.0
    )
    progress.update("row-sum", lambda x: vars(x).update(submissions=1, history=[earlier]))
    page = visit(server)
    write(page, edited(SOLUTION, {"tl.zeros((BLOCK_SIZE,), tl.float32)": "0"}))
    click(page, "Submit")
    expect(page.locator(".panel:visible")).to_contain_text(" of 44: ")
    expect(page.locator(".banner")).to_contain_text("Accepted")
    shows(page, "Triton refuses")
    expect(page.locator(".cm-line.refusal")).to_have_count(1)
    for bar in ("Yours", "PyTorch", "Our solution", "Machine's limit", "123 ms"):
        expect(page.locator(".nicegui-echart")).to_contain_text(bar)
    expect(page.frame_locator("iframe").locator("table.source")).to_contain_text("tl.load")
    click(page, "Read our solution")
    expect(page.locator(".read-only:visible")).to_contain_text("tl.zeros")
    click(page, "Submissions", "tab")
    shows(page, "Submission 2: accepted")
    page.get_by_text("Submission 1: accepted").click()
    shows(page, "# an early try")
    click(page, "Study plan", "link")
    shows(page, f"1 of {len(catalog.problems())} solved")


def test_cancelling_and_an_endless_loop(server, visit, tmp_path):
    page, marker = visit(server), tmp_path / "started"
    write(page, f"import time\nopen({str(marker)!r}, 'w')\ntime.sleep(999)")
    click(page, "Submit")
    while not marker.exists():
        assert not page.locator(".banner").count()
        page.wait_for_timeout(200)
    assert "Cancelled" in result_of(page, "Cancel")
    assert not progress.record_of("row-sum").submissions
    loop = "for start in range(0, n_cols, BLOCK_SIZE):"
    write(page, edited(SOLUTION, {loop: "start = 0\n    while start < n_cols:"}))
    assert "time limit" in result_of(page, "Run")
    expect(page.locator(".cm-line.fault")).to_contain_text("while start")
    write(page, "import ctypes\nctypes.string_at(0)")
    assert "crash" in result_of(page, "Run")
    write(page, SOLUTION)
    assert "Passed" in result_of(page, "Run")


def test_what_a_user_writes_stays_text(server, visit):
    page = visit(server)
    write(page, SOLUTION + f"    print({MARKUP!r})\n    raise ValueError({MARKUP!r} + '\\ud800')\n")
    result_of(page, "Run")
    expect(page.locator(".listing", has_text=MARKUP)).to_have_count(2)
    click(page, "My input")
    page.get_by_label("x", exact=True).fill(f"{MARKUP}.npy")
    assert MARKUP in result_of(page, "Run") and not page.locator("img").count()
    expect(editor_of(visit(server))).to_contain_text(MARKUP)


def test_too_much_text_is_refused(server, visit):
    page = visit(server)
    write(page, "#\n" * 1_000_000)
    shows(page, "That is over 256 KiB")
    expect(editor_of(page)).to_contain_text("Your code goes here")
    for _ in range(2):
        editor_of(page).evaluate(PASTE, f"#{'.' * 98}\n" * 2_000)
    shows(page, "Not saved: a submission may have at most 256 KiB")
    assert "at most 256 KiB" in result_of(page, "Run")


def test_a_second_tab_does_not_overwrite_a_draft(server, visit):
    first, second = visit(server), visit(server)
    write(first, "# first")
    shows(first, "Saved")
    write(second, "# second")
    shows(second, "changed in another tab")
    assert progress.record_of("row-sum").drafts == {"triton": "# first"}
    click(second, "Save this one")
    expect(second.get_by_text("Saved", exact=True)).to_be_visible()
    assert progress.record_of("row-sum").drafts == {"triton": "# second"}


def test_drafts_survive_a_kill(start_server, visit, tmp_path):
    page = visit(server := start_server(tmp_path))
    write(page, "# é 😀 Triton")
    shows(page, "Saved")
    click(page, "cuTile")
    expect(editor_of(page)).to_contain_text("import cuda.tile")
    progress.update("argmax", lambda record: setattr(record, "solved", True))  # as a terminal would
    write(page, "# cuTile")
    shows(page, "Saved")
    server.process.kill()
    page.wait_for_function("() => !socket.connected")
    for key in ("x", "Backspace", "Backspace", "Enter", "Tab"):
        editor_of(page).press(key)
    write(page, "# which could not be saved")
    shows(page, "The judge is not running")
    assert editor_of(page).inner_text() == "# cuTile"
    page.close()
    page = visit(server := start_server(tmp_path))
    expect(editor_of(page)).to_have_text("# cuTile")
    click(page, "Reset")
    click(page, "Replace")
    expect(editor_of(page)).to_contain_text("Your code goes here")
    click(page, "Triton")
    expect(editor_of(page)).to_have_text("# é 😀 Triton")
    with page.expect_download() as download:
        click(page, "Download")
    assert Path(download.value.path()).read_text("utf-8") == "# é 😀 Triton"
    assert progress.record_of("argmax").solved
    assert not (tmp_path / ".nicegui").exists()
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(60) == 0 and "Traceback" not in (tmp_path / "errors").read_text()


@pytest.mark.parametrize(("scheme", "width"), [("dark", 1366), ("light", 390)])
def test_it_follows_the_scheme_and_fits_the_width(server, visit, scheme, width):
    page = visit(server, color_scheme=scheme, viewport={"width": width, "height": 768})
    paper = "rgb(13, 17, 23)" if scheme == "dark" else "rgb(255, 255, 255)"
    expect(page.locator(".cm-editor")).to_have_css("background-color", paper)
    write(page, edited(SOLUTION, {"tl.sum": "tl.max"}))
    click(page, "My input")
    result_of(page, "Run")
    shows(page, "Which program touched what")
    expect(page.locator(".banner")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
