"""HTTP and SMTP servers on loopback that keep what they are sent."""

import base64
import email
import email.policy
import json
import ssl
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler
from ipaddress import ip_address
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Http(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._answer(body, 503 if self.server.down else self.server.status_for(body))

    def do_GET(self):
        self._answer(self.path, 503 if self.server.down else 200)

    def _answer(self, request, status):
        (self.server.received if status == 200 else self.server.refused).append(request)
        self.send_response(status)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


class Https(Http):
    def setup(self):
        self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        super().setup()


class Smtp(StreamRequestHandler):
    """If its server has `tls`, it takes mail only after STARTTLS and a login."""

    def handle(self):
        if self.server.down:
            self.server.refused.append(None)
            return
        self._is_admitted = not self.server.tls
        self._say("220 ready")
        with suppress(ssl.SSLError):
            while (words := self.rfile.readline().split()) and words[0].upper() != b"QUIT":
                self._say(self._answer(words[0].upper(), words[-1]))
            self._say("221 bye")

    def _answer(self, command, argument):
        is_secure = isinstance(self.connection, ssl.SSLSocket)
        if command == b"EHLO" and self.server.tls:
            return f"250-hello\r\n250 {'AUTH PLAIN' if is_secure else 'STARTTLS'}"
        if command == b"STARTTLS":
            self._say("220 go on")
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
            self.setup()
            return None
        if command == b"AUTH":
            self._is_admitted = is_secure and base64.b64decode(argument) == b"\0dq\0hush-hush"
            return "235 welcome" if self._is_admitted else "535 wrong login"
        if not self._is_admitted:
            return "530 log in first"
        if command == b"DATA":
            self._say("354 go on")
            data = b"".join(iter(self.rfile.readline, b".\r\n"))
            mail = email.message_from_bytes(data, policy=email.policy.default)
            body = mail.get_body(("html", "plain"))
            text = {"message": body.get_content(), "type": body.get_content_type()}
            self.server.received.append({"title": str(mail["Subject"]), **text})
        return "250 ok"

    def _say(self, answer):
        if answer:
            self.wfile.write(f"{answer}\r\n".encode())


class Receiver(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, protocol, certificate):
        super().__init__(("127.0.0.1", 0), protocol)
        self.down, self.received, self.refused = False, [], []
        self.status_for = lambda body: 200
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = (
            f"json://{self.address}/hush-hush"
            if protocol is Http
            else f"mailto://{self.address}?from=dq@example.com&to=team@example.com&mode=insecure"
        )
        self.tls = certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if certificate:
            self.tls.load_cert_chain(certificate)

    def about(self, pipeline):
        return [one for one in self.received if f"] {pipeline} (" in one["title"]]

    @property
    def changes(self):
        return changes(self.received)


def changes(messages):
    return [one["title"][1:].partition("]")[0] for one in messages]


@contextmanager
def receiving(protocol, certificate=None):
    with Receiver(protocol, certificate) as server:
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def write_certificate(path):
    """For 127.0.0.1, signed by itself, and with its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=1))
        .add_extension(address, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    path.write_bytes(secret + signed.public_bytes(pem))
    return path


def open_alerts(events):
    """What PagerDuty has open after these events: by key, the title that paged someone."""
    alerts = {}
    for event in events:
        if event["event_action"] == "resolve":
            alerts.pop(event["dedup_key"], None)
        else:
            alerts.setdefault(event["dedup_key"], event["payload"]["summary"].splitlines()[0])
    return alerts
