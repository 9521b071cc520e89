import hashlib
import os
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from darknetpy.zoo import catalog, download, transfer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if self.path == "/moved.weights":  # GitHub and Hugging Face both redirect to the file
            self.send_response(302)
            self.send_header("Location", "/file")
            self.end_headers()
            return
        server.requests.append(self.path)
        server.headers = self.headers
        mishap = server.mishaps.pop(0) if server.mishaps else None
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.takes_ranges else 0
        body = server.body[start:]
        self.send_response(mishap if isinstance(mishap, int) else 206 if start else server.status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        half = len(body) // 2
        self.wfile.write(body[:half])
        server.half_sent.set()
        if server.may_finish.wait(30) and not server.cuts and mishap != "cut":
            self.wfile.write(body[half:])

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    """A local stand-in for the makers' servers. It answers every path with `body`."""

    body, status, cuts, takes_ranges = b"", 200, False, False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}", []
        self.mishaps = []  # a status or "cut", for each of the next requests
        self.half_sent, self.may_finish = threading.Event(), threading.Event()
        self.may_finish.set()

    def handle_error(self, request, address):
        """A client may hang up early."""

    def publish(self, body, name="yolov4-tiny"):
        """Serve `body`, and make it the published file of this name."""
        table = catalog.DETECTORS if name in catalog.DETECTORS else catalog.BACKBONES
        self.body = body
        table[name] = replace(table[name], size=len(body), checksums=(hashlib.sha256(body).hexdigest(),))
        return table[name]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder of an empty cache of models. The kernel cache stays as it is."""
    monkeypatch.setattr(download, "cache_folder", lambda: tmp_path / "cache")
    return download.models_folder()


@pytest.fixture
def server(cache, tmp_path, monkeypatch):
    """Allows downloads, and sends all of them to a local server."""
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        for table in (catalog.DETECTORS, catalog.BACKBONES):
            for name, published in table.items():
                monkeypatch.setitem(
                    table, name, replace(published, url=published.url and f"{server.url}/moved.weights")
                )
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(transfer.RETRY, "backoff_factor", 0)
        assert all(download.url_of(p).startswith(server.url) for p in (catalog.DETECTORS | catalog.BACKBONES).values())
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        yield server
        server.may_finish.set()
        server.shutdown()


@pytest.fixture
def closed_port():
    """A local port that is ours, and that nothing listens on."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]
