"""Keeping the UI to its owner: a request needs the token, and must come from the UI's own page."""

import re
from dataclasses import dataclass
from html import escape
from secrets import compare_digest

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, since a tunnel may have another. Any other name may be a stranger's, pointed at this machine.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_WAY_IN = "Run `marketdata url --ui` in the project's folder, and paste the address that it prints."
# A tab that is open over a restart would go blank. Loaded again, it shows the refusal.
_WATCH = """setInterval(async () => {
  const reply = await fetch("/server_info").catch(() => null);
  if (reply?.status === 403) location.reload();
}, 2000)"""


@dataclass(frozen=True)
class Guard:
    """ASGI middleware. The token comes in the address, in an Authorization header, or in a cookie."""

    app: ASGIApp
    token: str
    port: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = None if scope["type"] == "lifespan" else self._answer(HTTPConnection(scope))
        if answer and scope["type"] == "websocket":
            await send({"type": "websocket.close"})  # before it is accepted, so the client gets a 403
        else:
            await (answer or self.app)(scope, receive, _watching_the_token(send))

    def _answer(self, request: HTTPConnection) -> Response | None:
        """None lets the request through."""
        headers, cookie = request.headers, f"marketdata-token-{self.port}"
        if not _OWN_HOST.fullmatch(host := headers.get("host", "")):
            return _refusal("This UI answers only as 127.0.0.1 or localhost.")
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return _refusal("This UI takes no requests from other sites.")
        in_address = self._is_token(request.query_params.get("token"))
        if in_address and request.scope.get("method") == "GET" and request.url.path != "/graphql":
            onward = _onward(request)
            onward.set_cookie(cookie, self.token, httponly=True, samesite="strict")
            return onward
        if in_address or self._is_token(headers.get("authorization", "").partition(" ")[2]):
            return None
        # A page on another port of this machine is sent the cookie too, and its GET has no Origin.
        if _is_from_own_page(request) and self._is_token(request.cookies.get(cookie)):
            return None
        return _refusal("This UI needs its token, which is new each time it starts.")

    def _is_token(self, given: str | None) -> bool:
        return compare_digest((given or "").encode(errors="replace"), self.token.encode())


def _onward(request: HTTPConnection) -> Response:
    """To the address without its token. After another site's link, a redirect would get no cookie."""
    address = str(request.url.remove_query_params("token"))
    if _is_from_own_page(request):
        return RedirectResponse(address, 303)
    return HTMLResponse(f'<meta http-equiv="refresh" content="0; url={escape(address)}">')


def _is_from_own_page(request: HTTPConnection) -> bool:
    return request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")


def _watching_the_token(send: Send) -> Send:
    """Adds `_WATCH` to Dagster's page, which is the one response that allows scripts by a nonce."""
    script = b""

    async def sending(message: Message) -> None:
        nonlocal script
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            if nonce := re.search(r"'nonce-(\w+)'", headers.get("content-security-policy", "")):
                script = f'<script nonce="{nonce[1]}">{_WATCH}</script>'.encode()
                del headers["content-length"]
        elif script and not message.get("more_body"):
            message["body"] = message.get("body", b"") + script
        await send(message)

    return sending


def _refusal(why: str) -> Response:
    return PlainTextResponse(f"{why} {_WAY_IN}\n", 403)
