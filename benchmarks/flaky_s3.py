"""moto's S3 server on loopback, behind a gate that counts what is read and fails on demand."""

import logging
import os
import threading
from collections import Counter
from contextlib import contextmanager

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

KEY, SECRET = "dummy-key-id", "dummy/secret+value"
ERRORS = {
    "InternalError": "500 Internal Server Error",
    "SlowDown": "503 Slow Down",
    "ServiceUnavailable": "503 Service Unavailable",
    "AccessDenied": "403 Forbidden",
}


class Gate:
    """`fault(method, path)` gives None, a key of ERRORS, or "cut" for a body that ends early."""

    def __init__(self):
        self.backend = DomainDispatcherApplication(create_backend_app)
        self.fault = lambda method, path: None
        self.sent = Counter()  # bytes of objects, by bucket
        self.requests = self.faults = 0
        self.lock = threading.Lock()

    def __call__(self, environ, start_response):
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        with self.lock:  # moto's objects are not safe to share between threads
            self.requests += 1
            fault = self.fault(method, path)
            self.faults += fault in ERRORS or (fault == "cut" and method == "GET")
            if fault in ERRORS:
                start_response(ERRORS[fault], [("Content-Type", "application/xml")])
                return [f"<Error><Code>{fault}</Code><Message>{fault}</Message></Error>".encode()]
            body = b"".join(self.backend(environ, start_response))
            bucket, _, key = path[1:].partition("/")
            if method == "GET" and key:
                self.sent[bucket] += len(body)
            return [body[: len(body) // 2] if fault == "cut" and method == "GET" else body]


@contextmanager
def serve():
    """Yield the gate. Meanwhile the environment points this process and its children at it."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    gate = Gate()
    server = make_server("127.0.0.1", 0, gate, threaded=True)
    gate.url = f"http://127.0.0.1:{server.server_port}"
    before = dict(os.environ)
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=gate.url,
        AWS_ACCESS_KEY_ID=KEY,
        AWS_SECRET_ACCESS_KEY=SECRET,
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        no_proxy="127.0.0.1",
    )
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    try:
        yield gate
    finally:
        server.shutdown()
        server.server_close()
        os.environ.clear()
        os.environ.update(before)
