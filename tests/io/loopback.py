"""A small HTTP server on loopback, for the tests of cloud clients."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit


class Reply(NamedTuple):
    body: bytes
    status: int = 200

    @classmethod
    def of_json(cls, content, status=200):
        return cls(json.dumps(content).encode(), status)


@contextmanager
def served_over_http(answer, monkeypatch):
    """Gives the server's URL. `answer` takes a GET's path, query and headers, and gives a `Reply`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            reply = answer(unquote(url.path), dict(parse_qsl(url.query)), self.headers)
            self.send_response(reply.status)
            self.send_header("Content-Length", str(len(reply.body)))
            self.end_headers()
            self.wfile.write(reply.body)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
