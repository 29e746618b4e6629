"""Serves the pages on the loopback address, until it is interrupted."""

import secrets
import socket
import tempfile
import threading
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI, HTTPException
from nicegui import ui

from anytile.judge import Misuse, catalog
from anytile.judge.process import Limits
from anytile.judge.web import plan
from anytile.judge.web.guard import ADDRESS, Guard
from anytile.judge.web.runner import Runner
from anytile.judge.web.workspace import Workspace

_RECONNECT_SECONDS = 30  # for which a page keeps its results without its browser


def serve(port: int, opens_browser: bool, limits: Limits) -> None:
    try:
        listener = socket.create_server((ADDRESS, port))
    except OSError as error:
        raise Misuse(f"cannot listen on port {port}: {error.strerror}") from None
    port, token = listener.getsockname()[1], secrets.token_hex(16)
    address = f"http://{ADDRESS}:{port}/{token}/"
    with listener, tempfile.TemporaryDirectory(prefix="anytile-judge-") as folder:
        app = _application(Runner(Path(folder).resolve(), limits), token)
        config = uvicorn.Config(
            Guard(app, port, token),
            log_level="warning",
            proxy_headers=False,
            timeout_graceful_shutdown=1,
        )
        print(f"The judge is at {address}", flush=True)
        print("Anyone who has that address can run code as you. Ctrl-C stops it.", flush=True)
        if opens_browser:
            _open(address, Path(folder))
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _open(address: str, folder: Path) -> None:
    """By way of a private file, as other users can read a browser's command line."""
    (page := folder / "open.html").write_text(f'<meta http-equiv="refresh" content="0;{address}">')
    threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()


def _application(runner: Runner, token: str) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        runner.warm_up()
        yield
        runner.close()

    @ui.page("/", title="Study plan")
    def study_plan() -> None:
        plan.page()

    @ui.page("/problems/{name}")
    async def problem(name: str) -> None:
        try:
            found = catalog.find(name)
        except Misuse:
            raise HTTPException(404, "There is no such problem.") from None
        await Workspace(found, runner).follow_colour_scheme()

    ui.add_css(Path(__file__).with_name("style.css"), shared=True)
    app = FastAPI(lifespan=lifespan, openapi_url=None)
    ui.run_with(
        app,
        mount_path=f"/{token}",
        dark=None,
        language="en-US",
        tailwind=False,
        binding_refresh_interval=None,
        reconnect_timeout=_RECONNECT_SECONDS,
        gzip_middleware_factory=None,
        show_welcome_message=False,
    )
    return app
