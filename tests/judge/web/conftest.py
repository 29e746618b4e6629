"""A real `anytile judge serve`, and headless Chromium, which must be on the path."""

import os
import re
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def start_server():
    started = []

    def start(folder, option="--no-browser"):
        command = [sys.executable, "-m", "anytile", "judge", "serve", option]
        environment = os.environ | {"ANYTILE_DATA_DIR": str(folder / "data"), "TMPDIR": str(folder)}
        with open(folder / "errors", "a") as errors:
            process = subprocess.Popen(
                command, env=environment, cwd=folder, stdout=subprocess.PIPE, stderr=errors
            )
        started.append(process)
        found = re.search(r"http://127.0.0.1:(\d+)/(\w+)/", process.stdout.readline().decode())
        assert found, (folder / "errors").read_text()
        details = {"address": found[0], "port": int(found[1]), "token": found[2]}
        return SimpleNamespace(process=process, folder=folder, **details)

    yield start
    for process in started:
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)


@pytest.fixture(scope="session")
def shared_server(start_server, tmp_path_factory):
    return start_server(tmp_path_factory.mktemp("server"))


@pytest.fixture
def server(shared_server, data_folder, monkeypatch):
    """It has no progress yet, and the test shares its data folder."""
    monkeypatch.setenv("ANYTILE_DATA_DIR", str(shared_server.folder / "data"))
    shutil.rmtree(shared_server.folder / "data", ignore_errors=True)
    (errors := shared_server.folder / "errors").write_text("")
    yield shared_server
    assert not errors.read_text()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        options = ["--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=options)


@pytest.fixture
def visit(browser):
    """Opens a page, which must ask nothing of any other server, and have no error."""
    trouble, pages = [], []

    def open_page(server, path="problems/row-sum", **options):
        pages.append(page := browser.new_page(**options))
        ours = server.address, "data:", "blob:"
        page.on("request", lambda x: x.url.startswith(ours) or trouble.append(x.url))
        for event in ("pageerror", "dialog"):
            page.on(event, lambda x: trouble.append(x))
        page.set_default_timeout(120_000)
        page.goto(server.address + path)
        page.wait_for_function("() => window.did_handshake")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not trouble
