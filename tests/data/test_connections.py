"""Addresses, certificates, proxies and cameras. Every server is on the loopback interface."""

import base64
import errno
import io
import os
import select
import socket
import ssl
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from urllib.request import parse_http_list, parse_keqv_list

import av
import pytest
from PIL import Image

import darknetpy
from darknetpy import DarknetError
from darknetpy.data import live, tls, web
from tests.clips import cell, write_cell_model, write_clip
from tests.streams import server


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("SSL_CERT")]:
        monkeypatch.delenv(name)
    return darknetpy.load(*write_cell_model(), threads=1)


def frames(net, address):
    return [result.frame for result in islice(net.stream(address), 200)]


def failure(net, address):
    with pytest.raises(DarknetError) as error:
        frames(net, address)
    return str(error.value)


def files(handler):
    """Serve the working folder, with ranges."""
    if not (path := Path(handler.path[1:])).exists():
        return handler.reply(status=404)
    first, _, last = handler.headers["Range"].removeprefix("bytes=").partition("-")
    return handler.reply(path.read_bytes()[int(first) : int(last) + 1 if last else None], 206)


def write_playlist(*lines):
    Path("list").write_text("\n".join(["#EXTM3U", "#EXT-X-TARGETDURATION:2", *lines, "#EXT-X-ENDLIST\n"]))


@pytest.mark.parametrize("length", [{}, {"Content_Length": None}], ids=["with a length", "without"])
@pytest.mark.parametrize("name", ["a.jpg", "a.gif", "a.h264", "a.ts", "a.mp4"])
def test_a_file_at_an_address_is_read_once_and_in_full(net, name, length):
    first, second = (Image.fromarray(cell(column)) for column in range(2))
    first.save("a.jpg"), first.save("a.gif", save_all=True, append_images=[second])
    content, asked = Path(name).read_bytes() if Path(name).exists() else write_clip(name), []
    with server(lambda handler: asked.append(1) or handler.reply(content, **length)) as port:
        expected = {"a.jpg": [None], "a.gif": [0, 1]}.get(name, list(range(50)))
        assert (frames(net, f"http://127.0.0.1:{port}/get"), len(asked)) == (expected, 1)


def test_a_large_file_is_read_in_ranges_and_a_broken_download_is_an_error(net, monkeypatch):
    monkeypatch.setattr(web, "MAX_PEEK_BYTES", 1)
    monkeypatch.setattr(web, "_READ_BYTES", 1000)
    write_clip("a.mp4", range(150))
    with server(files) as port:
        assert frames(net, f"http://127.0.0.1:{port}/a.mp4") == list(range(150))
    content = write_clip("a.ts")
    with server(lambda handler: handler.reply(content[: 188 * 200], Content_Length=len(content))) as port:
        assert "cannot read it" in failure(net, f"http://127.0.0.1:{port}")


def test_a_slow_file_without_a_length_ends(net, monkeypatch):
    monkeypatch.setattr(web, "SECONDS_TO_PEEK", 0.05)
    monkeypatch.setattr(live, "SECONDS_BETWEEN_ATTEMPTS", 0)
    content, asked = write_clip("a.ts"), []

    def slowly(handler):
        asked.append(1)
        handler.reply(content[:9000], Content_Length=None)
        for part in (content[9000:18000], content[18000:]):
            time.sleep(0.2)
            handler.wfile.write(part)

    with server(slowly) as port:
        assert frames(net, f"http://127.0.0.1:{port}") and len(asked) <= 2


def test_a_playlist_with_ranges_and_a_key_reads_no_local_file(net):
    content, key = write_clip("a.ts", range(10)), "00112233445566778899aabbccddeeff"
    Path("key").write_bytes(bytes.fromhex(key))
    Path("two.ts").write_bytes(bytes(1000) + content + content)
    subprocess.run(f"openssl aes-128-cbc -K {key} -iv {key} -in a.ts -out secret.ts".split(), check=True)
    ranged = "#EXTINF:0.4,", f"#EXT-X-BYTERANGE:{len(content)}@1000", "two.ts"
    with server(files) as port:
        write_playlist(*ranged, f'#EXT-X-KEY:METHOD=AES-128,URI="key",IV=0x{key}', "#EXTINF:0.4,", "secret.ts")
        assert frames(net, f"http://127.0.0.1:{port}/list") == list(range(20))
        write_playlist("#EXTINF:0.4,", Path("a.ts").absolute().as_uri())
        failure(net, f"http://127.0.0.1:{port}/list")


@pytest.mark.parametrize("challenge", ['Basic realm="a"', 'Digest realm="a", nonce="1", qop="auth"'])
def test_a_password_is_tried_once_and_goes_to_no_other_server(net, challenge):
    given = []

    def guarded(handler):
        given.append((handler.server.server_port, handler.headers["Authorization"]))
        if handler.path == "/away":
            return handler.reply(status=302, Location=f"http://127.0.0.1:{other}/")
        return handler.reply(status=401, WWW_Authenticate=challenge)

    with server(guarded) as port, server(guarded) as other:
        for path in ("", "away"):
            assert "401" in failure(net, f"http://me:p%40ss@127.0.0.1:{port}/{path}")
    ((receiver, header),) = [each for each in given if each[1]]
    kind, _, value = header.partition(" ")
    assert (receiver, kind) == (port, challenge.split()[0])
    if kind == "Basic":
        assert base64.b64decode(value) == b"me:p@ss"
    else:
        assert parse_keqv_list(parse_http_list(value))["username"] == "me"


@pytest.fixture
def secure(net, monkeypatch):
    """Servers whose certificates are right, unknown, and trusted but for another name. Each notes who reached it."""
    made = SimpleNamespace(ports={}, reached=set())

    def answer(handler):
        if handler.path.startswith("/to/"):
            return handler.reply(status=302, Location=f"https://127.0.0.1:{made.ports[handler.path[4:]]}/a.ts")
        return files(handler)

    class Noting(ssl.SSLSocket):
        def read(self, *arguments):
            if data := super().read(*arguments):
                made.reached.add(next(name for name, port in made.ports.items() if port == self.getsockname()[1]))
                self.settimeout(0.2)  # so that a client of another protocol is not kept waiting
            return data

    with ExitStack() as stack:
        for name, host in {"right": "IP:127.0.0.1", "unknown": "IP:127.0.0.1", "misnamed": "DNS:a.example"}.items():
            request = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
            outputs = f"-addext subjectAltName={host} -keyout key.pem -out {name}.pem"
            subprocess.run(f"{request} {outputs}".split(), check=True, capture_output=True)
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(f"{name}.pem", "key.pem")
            context.sslsocket_class = Noting
            made.ports[name] = stack.enter_context(server(answer, context))
        Path("trusted.pem").write_text(Path("right.pem").read_text() + Path("misnamed.pem").read_text())
        monkeypatch.setenv("SSL_CERT_FILE", "trusted.pem")
        write_clip("a.ts", range(5))
        yield made


@pytest.mark.parametrize("scheme", ["https", "rtsps", "rtmps"])
def test_only_a_server_with_the_right_certificate_is_sent_anything(net, secure, scheme, monkeypatch):
    def said(name):
        return failure(net, f"{scheme}://me:pw@127.0.0.1:{secure.ports[name]}/x")

    assert "SSL_CERT_FILE=camera.pem" in said("unknown") and "name in the certificate" in said("misnamed")
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "not trusted" in said("right") and not secure.reached
    monkeypatch.setenv("SSL_CERT_FILE", "right.pem")
    assert "certificate" not in said("right") and secure.reached == {"right"}


@pytest.mark.parametrize("name", ["right", "unknown", "misnamed"])
def test_redirects_and_segments_are_verified_too(net, secure, name):
    write_playlist("#EXTINF:0.2,", f"https://127.0.0.1:{secure.ports[name]}/a.ts")
    for path in ("list", f"to/{name}"):
        address = f"https://127.0.0.1:{secure.ports['right']}/{path}"
        if name == "right":
            assert len(frames(net, address)) == 5
        else:
            assert "not trusted" in failure(net, address)
    assert secure.reached == {"right"}


def test_ffmpeg_is_given_the_systems_certificates(net, secure, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    monkeypatch.setattr(tls, "_LINUX_STORES", ("missing.pem", "right.pem"))
    failure(net, f"rtsps://127.0.0.1:{secure.ports['right']}")
    assert secure.reached == {"right"}


@pytest.mark.parametrize(("variable", "scheme"), [("http", "https"), ("https", "https"), ("http", "rtsps")])
def test_a_secure_stream_goes_through_a_proxy(net, secure, variable, scheme, monkeypatch):
    tunnels = []

    def tunnel(handler):
        tunnels.append(handler.path)
        handler.reply(Content_Length=None)
        with socket.create_connection(("127.0.0.1", secure.ports["right"])) as far:
            ends = {far: handler.connection, handler.connection: far}
            while data := (ready := select.select(ends, [], [])[0][0]).recv(65536):
                ends[ready].sendall(data)

    with server(tunnel) as port:
        monkeypatch.setenv(f"{variable}_proxy", f"http://127.0.0.1:{port}")
        address = f"{scheme}://127.0.0.1:{secure.ports['right']}/a.ts"
        assert len(frames(net, address)) == 5 if scheme == "https" else failure(net, address)
    assert tunnels and secure.reached == {"right"}


class Camera:
    """Like a Mac's camera, it does not wait for the next frame."""

    duration = None

    def __init__(self, container):
        self.streams, self.close, self._packets = container.streams, container.close, container.demux()

    def demux(self, stream):
        time.sleep(0.01)
        yield from islice(self._packets, 1)
        raise av.error.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")


@pytest.mark.parametrize(
    ("platform", "expected"), [("darwin", ("1", "avfoundation")), ("win32", ("video=@second", "dshow"))]
)
def test_a_camera_is_opened_once_with_its_systems_driver(net, monkeypatch, platform, expected):
    content, real_open, opened = write_clip("a.ts", range(200), bf="0"), av.open, []
    kinds = {"@first": "video", "@microphone": "audio", "@second": "video"}
    devices = [SimpleNamespace(name=name, media_types=[kind]) for name, kind in kinds.items()]

    def fake_open(target, format, **options):
        opened.append((target, format))
        return Camera(real_open(io.BytesIO(content)))

    net.detect(cell(0))
    list(net.stream("a.ts"))  # Modules are imported before the platform changes.
    assert av.enumerate_input_devices
    monkeypatch.setattr(av, "enumerate_input_devices", lambda driver: devices)
    monkeypatch.setattr(av, "open", fake_open)
    monkeypatch.setattr(sys, "platform", platform)
    assert len(list(islice(net.stream(1), 3))) == 3 and opened == [expected]
