import hashlib
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from darknetpy.zoo import catalog, download
from tests.cli.conftest import cli  # noqa: F401


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if self.path == "/moved":  # GitHub and Hugging Face both redirect to the file
            self.send_response(302)
            self.send_header("Location", "/file")
            self.end_headers()
            return
        server.requests.append(self.path)
        self.send_response(server.status)
        self.send_header("Content-Length", str(len(server.body)))
        self.end_headers()
        half = len(server.body) // 2
        self.wfile.write(server.body[:half])
        server.half_sent.set()
        if server.may_finish.wait(30) and not server.cuts:
            self.wfile.write(server.body[half:])

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    """A local stand-in for the makers' servers. It answers every path with `body`."""

    body, status, cuts = b"", 200, False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}", []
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
                monkeypatch.setitem(table, name, replace(published, url=published.url and f"{server.url}/moved"))
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        assert all(download.url_of(p).startswith(server.url) for p in (catalog.DETECTORS | catalog.BACKBONES).values())
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield server
        server.may_finish.set()
        server.shutdown()


@pytest.fixture
def closed_port():
    """A local port that is ours, and that nothing listens on."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]
