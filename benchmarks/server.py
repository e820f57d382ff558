"""`python -m benchmarks.server FOLDER DELAY` prints a loopback URL, and serves there until its input ends."""

import sys

from tests.http_server import serve

if __name__ == "__main__":
    with serve(sys.argv[1], delay=float(sys.argv[2])) as server:
        print(server.url, flush=True)
        sys.stdin.read()
