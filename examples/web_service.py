"""Serve a detector over HTTP, on this machine only.

python examples/web_service.py weights/my-detector 8000
curl --data-binary @photo.jpg http://127.0.0.1:8000
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import darknetpy

MAX_BYTES = 20_000_000

net = darknetpy.load(sys.argv[1])  # Threads can share one network.


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_BYTES:
            self.reply(413, {"error": f"send an image of at most {MAX_BYTES} bytes, with its Content-Length"})
            return
        try:
            detections = net.detect(self.rfile.read(int(length)))
        except darknetpy.DarknetError as error:
            self.reply(400, {"error": error.message})
            return
        self.reply(200, [{"name": each.name, "score": each.score, "corners": each.corners} for each in detections])

    def reply(self, status: int, value: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


with ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler) as server:
    print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
