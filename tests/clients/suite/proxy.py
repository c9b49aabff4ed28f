"""An HTTP proxy on loopback that records the traffic through it."""

import http.client
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

MAX_REQUEST_COUNT = 40


@dataclass
class Exchange:
    """A request and its reply."""

    path: str
    request: bytes
    status: int = 0
    reply: bytes = b""


class RecordingProxy(ThreadingHTTPServer):
    """Forwards each request to `get_target_address()` and appends it to `exchanges`."""

    def __init__(self, get_target_address: Callable[[], str], exchanges: list[Exchange]):
        super().__init__(("127.0.0.1", 0), RecordingHandler)
        self.get_target_address = get_target_address
        self.exchanges = exchanges
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02]).start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.shutdown()
        self.server_close()


class RecordingHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: RecordingProxy

    def forward_request(self) -> None:
        exchange = Exchange(self.path, self.rfile.read(int(self.headers["content-length"] or 0)))
        if len(self.server.exchanges) >= MAX_REQUEST_COUNT:
            self.send_error(400, f"the case exceeded {MAX_REQUEST_COUNT} requests")
            return
        with closing(http.client.HTTPConnection(self.server.get_target_address())) as target:
            self.server.exchanges.append(exchange)
            target.request(self.command, self.path, exchange.request, dict(self.headers))
            reply = target.getresponse()
            exchange.status = reply.status
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                self.send_header(name, value)
            self.end_headers()
            while chunk := reply.read1():
                exchange.reply += chunk
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if reply.chunked else chunk)
            self.wfile.write(b"0\r\n\r\n" if reply.chunked else b"")

    do_GET = do_HEAD = do_POST = forward_request

    def handle(self) -> None:
        # A client may close the connection as soon as it receives the last event.
        with suppress(ConnectionError):
            super().handle()
