"""An S3 server, behind a proxy that counts downloads, cuts chosen replies short and fails chosen requests.

Both run in a process of their own, since TensorFlow holds the interpreter's lock through some of its requests.
"""

import collections
import http.client
import http.server
import logging
import multiprocessing.managers
import threading

from moto.server import ThreadedMotoServer


class Proxy(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        self.upstream = server._server.server_port
        connection = http.client.HTTPConnection("127.0.0.1", self.upstream)
        connection.request("PUT", "/bucket")
        assert connection.getresponse().status == 200
        self.cut_replies("", [])
        self.fail_requests([], "", 0)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def cut_replies(self, part, turns):
        """A turn for each download with ``part`` in its path: "dropped" closes the connection halfway, "halved"
        and "emptied" state the lesser length, and None leaves it whole."""
        self.part, self.turns, self.cuts, self.downloads = part, iter(turns), [], collections.Counter()

    def fail_requests(self, methods, part, count):
        """The next requests with ``part`` in their path get an error that the client does not retry by itself."""
        self.failing, self.failures_left = (methods, part), count

    def failures_to_come(self):
        return self.failures_left

    def endpoint(self):
        return "127.0.0.1:{}".format(self.server_port)

    def cut_count(self):
        return len(self.cuts)

    def downloaded_bytes(self, part):
        return sum(size for path, size in self.downloads.items() if part in path)


class Manager(multiprocessing.managers.BaseManager):
    """``Manager().Proxy()`` makes one in the manager's process."""


Manager.register("Proxy", Proxy)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def fail(self):
        body = b"<Error><Code>OperationAborted</Code><Message>Try again.</Message></Error>" * (self.command != "HEAD")
        self.send_response(409)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        methods, part = self.server.failing
        if self.command in methods and part in self.path and self.server.failures_left:
            self.server.failures_left -= 1
            return self.fail()
        connection = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        connection.request(
            self.command, self.path, body, {k: v for k, v in self.headers.items() if k.lower() != "expect"}
        )
        reply = connection.getresponse()
        data = reply.read()
        connection.close()
        is_download = self.command == "GET" and "?" not in self.path and reply.status < 300
        how = next(self.server.turns, None) if is_download and self.server.part in self.path and len(data) > 1 else None
        sent = data[: 0 if how == "emptied" else len(data) // 2] if how else data
        self.send_response(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in ("connection", "content-length", "transfer-encoding"):
                self.send_header(name, value)
        stated = (
            reply.getheader("Content-Length", "0")
            if self.command == "HEAD"
            else len(data if how == "dropped" else sent)
        )
        self.send_header("Content-Length", str(stated))
        self.end_headers()
        self.wfile.write(sent)
        self.close_connection = how == "dropped"
        self.server.cuts += [self.path] * bool(how)
        self.server.downloads[self.path] += len(sent) * is_download

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = forward
