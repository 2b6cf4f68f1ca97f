"""Servers on loopback that show a folder as a web site, as GCS and as the Hugging Face Hub."""

import gzip
import hashlib
import http.client
import json
import re
import select
import socket
import threading
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

PAGE = 1000


class FolderServer(ThreadingHTTPServer):
    """`allows(request)` decides who is served, and `missing` is the status for absent files.

    `instead(request)` may give another reply: a status, a body and headers. `heard` has the text of
    each request with its headers. Files whose names `encoded` matches are served gzipped.
    """

    request_queue_size = 256

    def __init__(self, root, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.root, self.requests, self.heard = root, [], []
        self.lists, self.ranges, self.missing, self.allows = True, True, 404, lambda request: True
        self.instead, self.encoded = lambda request: None, "^$"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Clients hang up on a reply that they have enough of."""


class Web(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.heard.append(f"{self.requestline}\n{self.headers}")
        target = urlsplit(self.path)
        self.query = {key: values[0] for key, values in parse_qs(target.query).items()}
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if other := self.server.instead(self):
            self.reply(*other)
        elif self.server.allows(self):
            self.answer(target.path)
        else:
            self.reply(403, b"{}")

    do_HEAD = do_POST = do_DELETE = do_GET

    def answer(self, target):
        path = self.server.root / unquote(target).lstrip("/")
        if path.is_dir() and self.server.lists:
            names = [entry.name + "/" * entry.is_dir() for entry in path.iterdir()]
            page = "".join(f'<a href="{quote(name)}">{escape(name)}</a>' for name in names)
            self.reply(200, page.encode(), {"Content-Type": "text/html"})
        else:
            self.send_file(path)

    def send_file(self, path):
        if not path.is_file():
            return self.reply(self.server.missing, b"{}")
        data, headers = path.read_bytes(), self.validators(path)
        if re.search(self.server.encoded, path.name):
            return self.send_encoded(data, headers)
        self.send_range(data, headers)

    def validators(self, path):
        return {"ETag": f'"{version(path)}"', "X-Goog-Generation": path.stat().st_mtime_ns}

    def send_encoded(self, data, headers):
        """Whatever the client accepts. Ranges count compressed bytes."""
        self.send_range(packed(data), headers | {"Content-Encoding": "gzip"})

    def send_range(self, data, headers):
        span = re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if not (span and self.server.ranges):
            return self.reply(200, data, headers)
        start, end = int(span[1]), min(int(span[2]) + 1, len(data))
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        self.reply(206 if start < end else 416, data[start:end], headers)

    def reply(self, status, body, headers=None):
        headers = {"Content-Type": "application/octet-stream"} | (headers or {})
        if not isinstance(body, bytes):
            body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        self.send_response(status)
        if headers.get("Transfer-Encoding") == "chunked":
            body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        else:
            headers.setdefault("Content-Length", len(body))
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))


def packed(data):
    return gzip.compress(data, mtime=0)


def version(path):
    return hashlib.sha1(path.read_bytes()).hexdigest()


class Transcoding(Web):
    """Serves gzipped objects as Cloud Storage's page on transcoding describes it."""

    def send_encoded(self, data, headers):
        headers = headers | {"X-Goog-Stored-Content-Encoding": "gzip"}
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            super().send_encoded(data, headers)
        else:  # Unpacked, whole whatever the range, and of no stated length.
            self.reply(200, data, headers | {"Transfer-Encoding": "chunked"})


class Gcs(Transcoding):
    """The JSON API, in which the folder is the bucket "data"."""

    def answer(self, target):
        target, _, copy = target.partition("/rewriteTo/b/data/o/")
        found = re.fullmatch(r"(/\w+)?/storage/v1/b/data(/o/?)?(.*)", target)
        path = self.server.root / unquote(found[3]) if found else None
        if not found or (found[3] and not path.is_file()):
            self.reply(404, {"error": {"code": 404, "message": "Not Found"}})
        elif not found[2]:
            self.reply(200, {"kind": "storage#bucket", "name": "data"})
        elif copy:
            (self.server.root / unquote(copy)).write_bytes(path.read_bytes())
            self.reply(200, {"kind": "storage#rewriteResponse", "done": True})
        elif self.command == "POST":
            self.store_upload()
        elif self.command == "DELETE":
            self.reply(200, path.unlink() or {})
        elif not found[3]:
            self.send_page()
        elif self.query.get("alt") == "media":
            self.send_file(path)
        else:
            self.reply(200, self.described(path))

    def store_upload(self):
        boundary = b"\n--" + self.headers.get_param("boundary").encode()
        facts, data = (part.partition(b"\n\n")[2] for part in self.body.split(boundary)[:2])
        path = self.server.root / json.loads(facts)["name"]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        self.reply(200, self.described(path))

    def send_page(self):
        root, prefix = self.server.root, self.query.get("prefix", "")
        below = (root / prefix.rpartition("/")[0]).rglob("*")
        names = {str(path.relative_to(root)) for path in below if path.is_file()}
        rests = {name[len(prefix) :] for name in names if name.startswith(prefix)}
        if self.query.get("delimiter"):
            rests = {"".join(rest.partition("/")[:2]) for rest in rests}
        start = int(self.query.get("pageToken", 0))
        end = start + min(int(self.query.get("maxResults", PAGE)), PAGE)
        page = [prefix + rest for rest in sorted(rests)[start:end]]
        reply = {
            "kind": "storage#objects",
            "items": [self.described(root / name) for name in page if name[-1] != "/"],
            "prefixes": [name for name in page if name[-1] == "/"],
        }
        self.reply(200, reply | ({"nextPageToken": str(end)} if end < len(rests) else {}))

    def described(self, path):
        facts = {
            "kind": "storage#object",
            "bucket": "data",
            "name": str(path.relative_to(self.server.root)),
            "size": str(path.stat().st_size),
            "generation": str(path.stat().st_mtime_ns),
        }
        if re.search(self.server.encoded, path.name):
            facts |= {"size": str(len(packed(path.read_bytes()))), "contentEncoding": "gzip"}
        return facts


class Hub(Web):
    """The folder is the dataset "owner/data"."""

    def answer(self, target):
        root = self.server.root
        if found := re.fullmatch(r"/datasets/owner/data/resolve/\w+/(.*)", target):
            return self.send_file(root / unquote(found[1]))
        found = re.fullmatch(r"/api/datasets/owner/data(?:/(tree|paths-info)/\w+/?(.*)|.*)", target)
        if not found:
            self.reply(404, {}, {"X-Error-Code": "RepoNotFound"})
        elif not found[1]:
            self.reply(200, {"id": "owner/data", "sha": "0" * 40})
        elif found[1] == "paths-info":
            paths = [root / name for name in parse_qs(self.body.decode())["paths"]]
            self.reply(200, [self.described(path) for path in paths if path.exists()])
        elif (folder := root / unquote(found[2])).is_dir():
            deep = self.query.get("recursive", "").lower() == "true"
            self.reply(200, list(map(self.described, folder.glob("**/*" if deep else "*"))))
        else:
            self.reply(404, {}, {"X-Error-Code": "EntryNotFound"})

    def described(self, path):
        name = str(path.relative_to(self.server.root))
        if path.is_dir():
            return {"type": "directory", "path": name, "oid": "0" * 40}
        return {"type": "file", "path": name, "oid": version(path), "size": path.stat().st_size}


class HubWithCdn(Hub):
    """Sends downloads on to `server.cdn`, with a link that is signed with `server.signature`."""

    def send_file(self, path):
        if not path.is_file():
            return super().send_file(path)
        name = quote(str(path.relative_to(self.server.root)))
        link = f"{self.server.cdn.url}/{name}?Signature={self.server.signature}"
        facts = {"X-Linked-Etag": f'"{version(path)}"', "X-Linked-Size": path.stat().st_size}
        self.reply(302, b"Found", {"Location": link} | facts)


class Cdn(Web):
    def validators(self, path):
        return {"ETag": '"not-what-the-hub-lists"'}


class ForwardProxy(Web):
    """What HTTP_PROXY and HTTPS_PROXY name. It reaches only the ports of this machine."""

    def answer(self, target):
        url = urlsplit(self.path)
        link = http.client.HTTPConnection("127.0.0.1", url.port)
        link.request(self.command, self.path.split(url.netloc, 1)[1], self.body, self.headers)
        with link.getresponse() as reply:
            self.reply(reply.status, reply.read(), dict(reply.headers))
        link.close()

    def do_CONNECT(self):
        self.server.heard.append(f"{self.requestline}\n{self.headers}")
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", self.path.rpartition(":")[2])) as server:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {server: self.connection, self.connection: server}
            while ready := select.select(list(other), [], [], 5)[0]:
                if not (data := ready[0].recv(1 << 16)):
                    return
                other[ready[0]].sendall(data)
