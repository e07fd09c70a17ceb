"""A loopback HTTP server for fake vendors, which can be told to misbehave."""

import json
import socket
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


def ms(text):
    return round(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() * 1000)


class Number(str):
    """Written into JSON bare, digit for digit."""


def to_json(value):
    if isinstance(value, Number):
        return value
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{to_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(to_json, value)) + "]"
    return json.dumps(value)


@dataclass
class Request:
    path: str
    query: dict
    headers: dict
    at: float = field(default_factory=time.monotonic)


@dataclass
class Reply:
    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: bool = False  # the connection ends half-way through the body


HANG_UP = Reply()
HTML_PAGE = Reply(b"<html><h1>Down for maintenance</h1></html>", headers={"Content-Type": "text/html"})


class FakeVendor:
    """`interfere(request)` may return a reply to send in place of the vendor's own."""

    def __init__(self):
        self.requests = []
        self.interfere = lambda request: None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.vendor = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def reply(self, request):
        raise NotImplementedError

    def asked(self, fragment):
        return [request for request in self.requests if fragment in request.path]

    def fail(self, fragment, reply, times=float("inf")):
        """The next so many requests whose path has `fragment` get `reply`."""
        left = [times]

        def interfere(request):
            if fragment in request.path and left[0] > 0:
                left[0] -= 1
                return reply
            return None

        self.interfere = interfere

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        vendor, url = self.server.vendor, urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(unquote(url.path), dict(parse_qsl(url.query)), headers)
        vendor.requests.append(request)
        self.close_connection |= self.command == "GET" and "content-length" in headers  # its body is unread
        reply = vendor.interfere(request) or vendor.reply(request)
        if reply is not HANG_UP:
            body = reply.body if isinstance(reply.body, bytes) else to_json(reply.body).encode()
            self.send_response(reply.status)
            for name, value in {"Content-Length": len(body), **reply.headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if reply.cut else body)
        if reply is HANG_UP or reply.cut:
            self.connection.shutdown(socket.SHUT_RDWR)
            self.close_connection = True

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # the client has seen enough
            self.close_connection = True

    def log_message(self, *_):
        pass
