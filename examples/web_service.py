"""Serve a detector over HTTP, on this machine only.

python examples/web_service.py weights/my-detector 8000
curl --data-binary @photo.jpg http://127.0.0.1:8000
"""

import io
import json
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

from PIL import Image

import darknetpy

MAX_BYTES = 20_000_000
MAX_PIXELS = 25_000_000  # A small file can hold a huge image.
MAX_REQUESTS = 8  # at once; the others wait their turn
MAX_SECONDS = 10  # for a client to send its request

net = darknetpy.load(sys.argv[1])
detector = ThreadPoolExecutor(1)  # so that only one decoded image is in memory


def detect(body: bytes) -> tuple[int, object]:
    try:
        with Image.open(io.BytesIO(body), formats=["JPEG", "PNG", "WEBP", "BMP"]) as header:  # decodes no pixels
            if header.width * header.height > MAX_PIXELS:
                raise Image.DecompressionBombError
        return 200, [{"name": each.name, "score": each.score, "corners": each.corners} for each in net.detect(body)]
    except Image.DecompressionBombError:
        return 413, {"error": f"send an image of at most {MAX_PIXELS} pixels"}
    except (OSError, ValueError, darknetpy.DarknetError):
        return 400, {"error": "cannot decode the image; send a JPEG, PNG, WebP or BMP file"}


class Handler(BaseHTTPRequestHandler):
    timeout = MAX_SECONDS  # This limits each read and write, so a client that trickles also needs the deadline.

    def handle(self) -> None:
        self.deadline = threading.Timer(MAX_SECONDS, self.connection.shutdown, [socket.SHUT_RDWR])
        self.deadline.start()
        try:
            with suppress(ConnectionError):
                super().handle()
        finally:
            self.deadline.cancel()

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            self.reply(411, {"error": "give the image's size as the Content-Length"})
        elif len(length) > 20 or int(length) > MAX_BYTES:
            self.reply(413, {"error": f"send an image of at most {MAX_BYTES} bytes"})
        elif len(body := self.rfile.read(int(length))) < int(length):
            self.reply(400, {"error": "the image is shorter than its Content-Length"})
        else:
            self.deadline.cancel()
            self.reply(*detector.submit(detect, body).result())

    def reply(self, status: int, value: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


HTTPServer.request_queue_size = 128
with HTTPServer(("127.0.0.1", int(sys.argv[2])), Handler) as server:
    for _ in range(MAX_REQUESTS - 1):
        threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
