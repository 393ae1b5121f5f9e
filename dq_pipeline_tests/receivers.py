"""HTTP and SMTP servers on loopback that keep what they are sent."""

import email
import email.policy
import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread


class Http(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        down = self.server.down
        (self.server.refused if down else self.server.received).append(body)
        self.send_response(503 if down else 200)
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


class Smtp(StreamRequestHandler):
    def handle(self):
        if self.server.down:
            self.server.refused.append(None)
            return
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"QUIT"):
                self.wfile.write(b"221 bye\r\n")
                return
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                data = b"".join(iter(self.rfile.readline, b".\r\n"))
                mail = email.message_from_bytes(data, policy=email.policy.default)
                body = mail.get_body(("html", "plain"))
                text = {"message": body.get_content(), "type": body.get_content_type()}
                self.server.received.append({"title": str(mail["Subject"]), **text})
            self.wfile.write(b"250 ok\r\n")


class Receiver(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, protocol):
        super().__init__(("127.0.0.1", 0), protocol)
        self.down, self.received, self.refused = False, [], []
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = (
            f"json://{self.address}/hush-hush"
            if protocol is Http
            else f"mailto://{self.address}?from=dq@example.com&to=team@example.com&mode=insecure"
        )

    @property
    def changes(self):
        return [one["title"][1:].partition("]")[0] for one in self.received]


@contextmanager
def receiving(protocol):
    with Receiver(protocol) as server:
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
