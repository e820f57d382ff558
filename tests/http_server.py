"""A file server on loopback that can be slow, unreliable or old-fashioned."""

import re
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


class FileServer(ThreadingHTTPServer):
    """Its options are attributes, which may be changed while it runs.

    delay: seconds before each answer. drop_every: every n-th answer is cut off halfway. fail_every: every n-th is a
    503. ranges: whether it honours Range. lengths: whether it tells sizes. on_drop: called before each cut.
    status: an error status to answer every request with. headers: more of them for each answer. `asked` lists the
    requests' targets, and `sent` counts the bytes of the bodies that were begun.
    """

    request_queue_size = 256
    delay = 0.0
    drop_every = 0
    fail_every = 0
    ranges = True
    lengths = True
    on_drop = None
    status = None

    def __init__(self, folder, **options):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = Path(folder)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = 0
        self.drops = 0
        self.asked, self.sent, self.headers = [], 0, {}
        self.lock = threading.Lock()
        vars(self).update(options)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # A client may hang up whenever it has enough.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        with server.lock:
            server.requests += 1
            number = server.requests
            server.asked.append(self.path)
        time.sleep(server.delay)
        path = (server.folder / unquote(urlsplit(self.path).path).lstrip("/")).resolve()
        if server.status:
            return self.send_error(server.status)
        if server.fail_every and number % server.fail_every == 0:
            return self.send_error(503)
        if not path.is_file() or not path.is_relative_to(server.folder.resolve()):
            return self.send_error(404)
        start, end = self._send_headers(path.stat())
        dropped = bool(server.drop_every) and number % server.drop_every == 0
        if dropped:
            end = (start + end) // 2
        if end > start:
            with server.lock:
                server.sent += end - start
            with path.open("rb") as file:
                self.connection.sendfile(file, start, end - start)
        if dropped:
            with server.lock:
                server.drops += 1
            if server.on_drop:
                server.on_drop()
            self.close_connection = True

    def _send_headers(self, stat):
        start, end = 0, stat.st_size
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not (wanted and self.server.ranges):
            self.send_response(200)
        elif int(wanted[1]) >= end:
            self.send_response(416)
            self.send_header("Content-Range", f"bytes */{end}")
            end = 0
        else:
            start, end = int(wanted[1]), min(end, int(wanted[2] or end) + 1)
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{stat.st_size}")
        if self.server.lengths:
            self.send_header("Content-Length", str(end - start))
        else:
            self.send_header("Connection", "close")
        self.send_header("ETag", f'"{stat.st_mtime_ns}-{stat.st_size}"')
        self.end_headers()
        return start, end

    def end_headers(self):
        for name, value in self.server.headers.items():
            self.send_header(name, value)
        super().end_headers()

    def do_HEAD(self):
        self.server.asked.append("HEAD")
        self._send_headers((self.server.folder / unquote(urlsplit(self.path).path).lstrip("/")).stat())

    def log_message(self, *arguments):
        pass


@contextmanager
def serve(folder, **options):
    """Serves `folder` at the `url` of the `FileServer` that it yields."""
    with FileServer(folder, **options) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
