import html
import re
from dataclasses import replace

import numpy as np
import pytest

from anytile import notebook, pages, profiler
from anytile.profiler.pictures import packed
from tests.pages import examples


@pytest.fixture(scope="module")
def kernel():
    with profiler.recording(draws=True) as recorder:
        examples.launch_with_a_missing_mask()
    return profiler.summarise(recorder).kernels[0]


def test_a_kernels_lines_and_its_pictures_are_pages_of_their_own(kernel):
    lines, pictures = pages.render_lines(kernel), pages.render_pictures(kernel)
    assert 'class="source"' in lines and 'class="pictures"' not in lines
    assert 'class="source"' not in pictures and 'class="pictures"' in pictures


def test_names_stay_text(kernel):
    name = "_</text></script><u>$x$\udcff"
    pictures = [replace(x, array=name) for x in kernel.pictures]
    renamed = replace(kernel, name=name, file=name, pictures=pictures)
    page = pages.render(name, profiler.Profile([renamed], [profiler.Advice(name, name, 1, name)]))
    assert "<u>" not in page and page.encode().count(b"</script>") == 2


def test_only_the_checker_calls_synchronised_elements_racing(kernel):
    ordered = replace(kernel, pictures=[replace(x, may_be_ordered=True) for x in kernel.pictures])
    assert '"racing":' in pages.render_pictures(kernel)
    assert '"racing":' not in pages.render_pictures(ordered) + pages.render_pictures(kernel, [])


@pytest.mark.long
def test_many_kernels_of_noise_fit_in_a_page(kernel):
    picture = kernel.pictures[0]
    groups = picture.groups._replace(columns=32, rows=32)
    noise = np.random.default_rng(0).random((groups.total, picture.canvas.cells)) < 0.5
    noisy = replace(picture, groups=groups, layers={"read": packed(noise)})
    long = replace(kernel, source=["x = 1  # " + "<" * 300] * 100, pictures=[noisy])
    page = pages.render("many", profiler.Profile([long] * 100, []))
    assert 1e6 < len(page.encode()) < 5e6 and re.search(r"\d+ more are left out", page)


def test_a_notebook_shows_the_same_page(tmp_path):
    with notebook.check() as view:
        examples.launch_with_a_missing_mask()
    view.save(tmp_path / "page.html")
    (inner,) = re.findall(r'^<iframe sandbox=.* srcdoc="([^"]*)"', view._repr_html_())
    assert html.unescape(inner) == (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<b>out-of-bounds</b>" in view.html


def test_a_finding_is_not_shown_in_another_kernel_of_its_name():
    with notebook.check() as view:
        examples.launch_two_called_main()
    _, faulty, sound = view.html.split("<section ")
    assert "out[0] = block" in faulty and "<b>race</b>" in faulty
    assert "out[0] = block" not in sound and "<b>race</b>" not in sound


def test_a_notebook_follows_unwritten_memory(torch):
    with notebook.check() as view:
        x, out = torch.ones(14, 20), torch.empty(14, 20)
        examples.scale[(1, 2)](x, out, 14, 20, "")
        out.sum()
    assert "1 finding<" in view.html and "152 of the 280 elements" in view.html
