"""Lets in only the user who was given the address, as the page runs whatever it is sent."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from anytile.judge.custom import MOST_ELEMENTS

ADDRESS = "127.0.0.1"
MOST_BODY_BYTES = 8 * MOST_ELEMENTS + (1 << 20)  # an uploaded array of float64

_HEADERS = {
    # Vue compiles its templates in the browser, which needs `eval`.
    "Content-Security-Policy": (
        "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """The token starts every path. A cookie would be sent to every other port of this host too."""

    def __init__(self, app: ASGIApp, port: int, token: str) -> None:
        self._app, self._prefix = app, f"/{token}/".encode()
        self._hosts = {f"{name}:{port}" for name in (ADDRESS, "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "lifespan" or not (refusal := self._refusal(scope)):
            await self._app(scope, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await refusal(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> PlainTextResponse | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host"), headers.get("origin")
        if host not in self._hosts:
            return PlainTextResponse(f"The judge answers only to the name {ADDRESS}.", 403)
        # A browser leaves the origin out only where it reads.
        if origin != f"http://{host}" and (origin or scope.get("method") not in ("GET", "HEAD")):
            return PlainTextResponse("The judge answers only to its own page.", 403)
        start = (scope["raw_path"] + b"/")[: len(self._prefix)]
        if not secrets.compare_digest(start, self._prefix):
            text = "Open the whole address that `anytile judge serve` printed. It is new each time."
            return PlainTextResponse(text, 403)
        length = int(headers.get("content-length", 0))
        if length > MOST_BODY_BYTES or "transfer-encoding" in headers:
            return PlainTextResponse(f"A request may have at most {MOST_BODY_BYTES:,} bytes.", 413)
        return None
