"""A file server on loopback that misbehaves to order. It also serves as a package index and as a proxy."""

import base64
import hashlib
import http.server
import re
import select
import socket
import ssl
import threading
import time
import urllib.parse
from typing import NamedTuple


class Request(NamedTuple):
    path: str
    headers: dict
    time: float

    @property
    def offset(self):
        return int(re.fullmatch(r"bytes=(\d+)-", self.headers.get("range", "bytes=0-"))[1])


class FileServer(http.server.ThreadingHTTPServer):
    """Serves `files`, by name. Each request for one takes the next of `faults`: a function of the handler."""

    def __init__(self, files=(), login=None, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.login = dict(files), login
        self.scheme = "https" if certificate else "http"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.faults, self.requests = [], []
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on a server like this one."""

    def url(self, path=""):
        login = f"{self.login}@" if self.login else ""
        return f"{self.scheme}://{login}127.0.0.1:{self.server_port}/{path}"

    def projects_asked_for(self):
        return {
            request.path.split("/")[2] for request in self.requests if request.path.startswith("/simple/")
        }


def project_of(name):
    return name.split("-")[0].replace("_", "-").lower()


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def note(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.request_seen = Request(self.path, headers, time.monotonic())
        self.server.requests.append(self.request_seen)
        return headers

    def do_CONNECT(self):
        """A tunnel to that port on loopback, whichever host is named."""
        self.note()
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self.reply(200, headers={"Content-Length": None})
            other = {self.connection: far, far: self.connection}
            while True:
                ready = select.select(list(other), [], [])[0][0]
                if not (data := ready.recv(1 << 16)):
                    return
                other[ready].sendall(data)

    def do_GET(self):
        headers = self.note()
        login = self.server.login
        if login and headers.get("authorization") != f"Basic {base64.b64encode(login.encode()).decode()}":
            return self.reply(401, headers={"WWW-Authenticate": "Basic"})
        path = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
        if page := re.fullmatch(r"/simple/([^/]+)/", path):
            names = [name for name in self.server.files if project_of(name) == page[1]]
            links = "".join(f'<a href="/{name}">{name}</a>' for name in names)
            html = f"<!DOCTYPE html>{links}".encode()
            return self.reply(200 if names else 404, html, {"Content-Type": "text/html"})
        self.content = self.server.files.get(path[1:])
        if self.content is None:
            return self.reply(404)
        return (self.server.faults.pop(0) if self.server.faults else Handler.serve)(self)

    def reply(self, status, body=b"", headers=None, send=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        (send or self.wfile.write)(body)

    def serve(self, send=None, ranges=True):
        """Answers as the standard says. `send` is handed the body."""
        content, offset = self.content, self.request_seen.offset
        tag = f'"{hashlib.sha256(content).hexdigest()[:16]}"'
        if not (ranges and offset and self.headers.get("If-Range", tag) == tag):
            return self.reply(200, content, {"ETag": tag}, send)
        if offset >= len(content):
            return self.reply(416)
        part = f"bytes {offset}-{len(content) - 1}/{len(content)}"
        return self.reply(206, content[offset:], {"ETag": tag, "Content-Range": part}, send)


def status(code, headers=None):
    return lambda handler: handler.reply(code, headers=headers)


def drop_after(count, **options):
    return lambda handler: handler.serve(lambda body: handler.wfile.write(body[:count]), **options)


def stall_after(count):
    def fault(handler):
        drop_after(count)(handler)
        handler.server.closing.wait()

    return fault


def corrupt(handler):
    middle = len(handler.content) // 2
    handler.content = handler.content[:middle] + b"rot" + handler.content[middle + 3 :]
    handler.serve()
