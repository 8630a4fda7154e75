"""An HTTP proxy on 127.0.0.1 that counts the requests to a local server, and can make them go wrong."""

import http.client
import http.server
import threading
import time


class Proxy(http.server.ThreadingHTTPServer):
    """`fault` is asked about each request: drop, deny, overload, delay, repeat, lose the reply or
    ignore conditions.
    """

    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port, self.requests, self.key_ids = port, [], []
        self.fault = lambda method, path: None
        # S3 checks a condition and writes in one step. Between moto's threads there is a gap.
        self.one_at_a_time = threading.Lock()

    def handle_error(self, *_):
        """A client that was killed leaves a broken connection."""


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        self.server.key_ids.append(self.headers.get("Authorization", "").partition("/")[0])
        fault = self.server.fault(self.command, self.path)
        if fault == "overload":
            self.send_error(503)
            return
        if fault == "drop":
            return
        if fault == "deny":
            # As S3 does, it quotes the request back.
            self.send_response(403)
            self.end_headers()
            self.wfile.write(f"<Error><Code>SignatureDoesNotMatch</Code>{self.headers}</Error>".encode())
            return
        if fault == "delay":
            time.sleep(0.1)
        if fault == "ignore conditions":
            del self.headers["If-None-Match"]
        for _ in range(2 if fault == "repeat" else 1):
            connection = http.client.HTTPConnection("127.0.0.1", self.server.port)
            with self.server.one_at_a_time:
                connection.request(self.command, self.path, body, dict(self.headers))
                reply = connection.getresponse()
                content = reply.read()
            connection.close()
        if fault == "lose the reply":
            return
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _relay
