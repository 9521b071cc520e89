"""A network camera on the loopback interface."""

import io
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def camera(picture, frames, seconds_each=0.0, port=0):
    """Serve motion JPEG at /video, as a phone's webcam app does. Yield the address, which has a password."""
    picture.save(file := io.BytesIO(), "JPEG")
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (file.tell(), file.getvalue())
    is_over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if "video" in self.path else 401)
            self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
            self.end_headers()
            with suppress(ConnectionError):
                for _ in range(frames if "video" in self.path else 0):
                    if not is_over.is_set():
                        self.wfile.write(part)
                        time.sleep(seconds_each)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://admin:secret@127.0.0.1:{server.server_port}"
        finally:
            is_over.set()
            server.shutdown()


@contextmanager
def server(answer, context=None):
    """Yield the port of a server that calls `answer(handler)` for each request. With a `context`, it speaks TLS."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):
                answer(self)

        do_CONNECT = do_OPTIONS = do_GET

        def reply(self, body=b"", status=200, **headers):
            self.send_response(status)
            for name, value in ({"Content_Length": len(body)} | headers).items():
                if value is not None:
                    self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.handle_error = lambda *arguments: None
        if context:
            made.socket = context.wrap_socket(made.socket, server_side=True)
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield made.server_port
        finally:
            made.shutdown()
