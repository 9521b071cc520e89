"""Downloads, from a local server."""

import base64
import contextvars
import io
import os
import re
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import traceback
from contextlib import ExitStack
from dataclasses import replace

import pytest

from darknetpy.cli.progress import showing_progress
from darknetpy.errors import DarknetError
from darknetpy.zoo.download import fetch, find_cached
from darknetpy.zoo.progress import DOWNLOAD_BAR

BODY = bytes(range(256)) * 1000


def files_in(cache):
    return sorted(path.name for path in cache.iterdir() if path.name != ".lock")


def refusal(published, cache):
    """Return the error of a failed download, after checking that it says what to do and leaves nothing behind."""
    with pytest.raises(DarknetError) as error:
        fetch(published)
    assert str(error.value).endswith(f"\n  {published.url}\nand save it as\n  {cache / published.file}")
    assert files_in(cache) == []
    return str(error.value)


def test_a_file_is_downloaded_once(server, cache):
    published = server.publish(BODY)
    assert find_cached(published) is None
    assert fetch(published) == fetch(published) == find_cached(published) == cache / "yolov4-tiny.weights"
    assert fetch(published).read_bytes() == BODY
    assert (server.requests, files_in(cache)) == (["/file"], ["yolov4-tiny.weights"])


@pytest.mark.parametrize(
    ("fault", "value", "cause"),
    [
        ("body", BODY[::-1], "do not have the published SHA-256"),
        ("body", b"<html>Log in to use this network</html>", "do not have the published SHA-256"),
        ("body", BODY * 2, "more than the file's 256,000 bytes"),
        ("cuts", True, "the connection failed"),
        ("status", 404, "404 Not Found"),
    ],
    ids=["wrong checksum", "another page", "too long", "cut connection", "missing"],
)
def test_a_failed_download_leaves_nothing_and_can_be_repeated(server, cache, monkeypatch, fault, value, cause):
    published = server.publish(BODY)
    with monkeypatch.context() as patch:
        patch.setattr(server, fault, value)
        assert cause in refusal(published, cache)
    assert fetch(published).read_bytes() == BODY


def test_without_a_network_the_message_says_where_to_put_the_file(server, cache, closed_port):
    published = replace(server.publish(BODY), url=f"http://127.0.0.1:{closed_port}/yolov4-tiny.weights")
    assert "the connection failed" in refusal(published, cache)
    (cache / published.file).write_bytes(BODY)
    assert fetch(published).read_bytes() == BODY


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_busy_server_and_a_cut_connection_are_tried_again(server, takes_ranges):
    server.mishaps, server.takes_ranges = [503, "cut", 429, "cut"], takes_ranges
    assert fetch(server.publish(BODY * 2)).read_bytes() == BODY * 2
    assert len(server.requests) == 5 and re.fullmatch(r"bytes=[1-9]\d+-", server.headers["Range"])


def test_a_mirror_gets_its_password_and_no_message_shows_it(server, monkeypatch, caplog):
    caplog.set_level("INFO")
    published, server.status = server.publish(BODY, "resnet18"), 403
    for password in ("s3/cret", "s3 cret", "s3cret"):
        monkeypatch.setenv("HF_ENDPOINT", server.url.replace("//", f"//me:{password}@") + "/")
        with pytest.raises(DarknetError) as error:
            fetch(published)
        assert "cret" not in "".join(traceback.format_exception(error.value)) + caplog.text
    assert f"{server.url}/timm/resnet18.a1_in1k/resolve/main/model.safetensors" in str(error.value)
    assert base64.b64decode(server.headers["Authorization"].split()[1]) == b"me:s3cret"


class Socks(socketserver.StreamRequestHandler):
    """A SOCKS5 proxy that notes the name that it is asked for, and always connects to the test's server."""

    rbufsize = 0

    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\5\0")
        self.server.name = self.rfile.read(self.rfile.read(5)[4] + 2)[:-2]
        with socket.create_connection(self.server.target) as target:
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            other = {target: self.connection, self.connection: target}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)


@pytest.mark.parametrize("scheme", ["socks", "socks5", "SOCKS5h"])
def test_a_socks_proxy_is_used_and_looks_up_the_name(server, monkeypatch, scheme):
    with socketserver.TCPServer(("127.0.0.1", 0), Socks) as proxy:
        proxy.target = server.server_address
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{proxy.server_address[1]}/")
        published = replace(server.publish(BODY), url=f"http://localhost:{server.server_port}/file")
        assert fetch(published).read_bytes() == BODY and proxy.name == b"localhost"


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("HTTPS_PROXY", "me:s3cret@127.0.0.1:{port}", "(?i)through the proxy in HTTPS_PROXY failed .*refused"),
        ("ALL_PROXY", "socks5://me:s3cret@127.0.0.1:{port}", "(?i)through the proxy in ALL_PROXY failed .*refused"),
        ("HTTPS_PROXY", "ftp://me:s3cret@127.0.0.1", "HTTPS_PROXY does not hold a proxy's address"),
        ("HTTPS_PROXY", "http://me:s3/cret@127.0.0.1", "HTTPS_PROXY does not hold a proxy's address"),
        ("HTTPS_PROXY", "http://[", "HTTPS_PROXY does not hold a proxy's address"),
        ("SSL_CERT_FILE", "gone.pem", "SSL_CERT_FILE names gone.pem, which cannot be read"),
        ("SSL_CERT_FILE", __file__, "which holds no certificates"),
        ("REQUESTS_CA_BUNDLE", "gone.pem", "gone.pem; correct or unset REQUESTS_CA_BUNDLE"),
    ],
)
def test_a_bad_setting_is_named(server, cache, closed_port, monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value.format(port=closed_port))
    message = refusal(replace(server.publish(BODY), url=f"https://127.0.0.1:{closed_port}/a.weights"), cache)
    assert re.search(cause, message) and "cret" not in message


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_a_certificate_must_be_trusted_and_name_the_host(server, cache, tmp_path, monkeypatch):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{make} {names}".split(), cwd=tmp_path, check=True, capture_output=True)
    context, accept = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), server.get_request
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    server.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), ("", 0))
    published = replace(server.publish(BODY), url=f"https://127.0.0.1:{server.server_port}/a.weights")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    assert "certificate is not trusted" in refusal(published, cache)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    assert "mismatch" in refusal(replace(published, url=published.url.replace("127.0.0.1", "localhost")), cache)
    assert fetch(published).read_bytes() == BODY


def test_offline_mode_makes_no_request(server, cache, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "True")
    assert "HF_HUB_OFFLINE" in refusal(server.publish(BODY), cache)
    assert not server.requests


def test_a_damaged_file_and_a_killed_download_are_cleared_away(server, cache, caplog):
    published = server.publish(BODY)
    fetch(published).write_bytes(BODY[::-1])
    (cache / ".0123.partial").write_bytes(BODY[:10])
    assert find_cached(published) is None
    assert fetch(published).read_bytes() == BODY
    assert "fails its checksum" in caplog.text and files_in(cache) == [published.file]


def test_a_cache_that_cannot_be_written_names_the_setting(server, cache):
    cache.parent.write_text("a file in the folder's place")
    with pytest.raises(DarknetError, match="set DARKNETPY_CACHE"):
        fetch(server.publish(BODY))


def test_on_a_terminal_the_download_bar_takes_the_place_of_an_open_one(server, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with showing_progress("step") as show:
        context = contextvars.copy_context()
        context.run(DOWNLOAD_BAR.set, showing_progress)
        context.run(fetch, server.publish(BODY))
        show(1, 2, "training")
    frames = re.findall(r"step|MB|yolov4-tiny.weights|training", terminal.getvalue())
    assert re.fullmatch(r"(step )+(MB )*(MB yolov4-tiny.weights )+(step )+(step training ?)+", " ".join(frames))
    assert sys.stderr is terminal


FETCH = """
import logging
from darknetpy.zoo.catalog import Published
from darknetpy.zoo.download import fetch
logging.basicConfig(level=logging.INFO, format="%(message)s")
print(fetch({!r}).stat().st_size)
"""


def test_two_processes_at_once_download_it_once(server, cache):
    command = [sys.executable, "-c", FETCH.format(server.publish(BODY))]
    settings = os.environ | {"DARKNETPY_CACHE": str(cache.parent), "HF_HUB_OFFLINE": "0"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    server.may_finish.clear()
    with ExitStack() as stack:
        first, second = (stack.enter_context(subprocess.Popen(command, env=settings, **pipes)) for _ in range(2))
        stack.callback(server.may_finish.set)
        assert sorted(process.stderr.readline().split()[0] for process in (first, second)) == ["Downloading", "Waiting"]
        assert server.half_sent.wait(30) and not (cache / "yolov4-tiny.weights").exists()
        server.may_finish.set()
        assert [process.stdout.read() for process in (first, second)] == [f"{len(BODY)}\n"] * 2
    assert (server.requests, files_in(cache)) == (["/file"], ["yolov4-tiny.weights"])
