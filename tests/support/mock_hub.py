"""A Hugging Face hub on the loopback interface."""

import hashlib
import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


def is_large(name):
    return name.endswith((".safetensors", ".gguf", ".bin"))


def hash_of(name, data):
    """Large files are kept outside git."""
    hasher = hashlib.sha256() if is_large(name) else hashlib.sha1(b"blob %d\0" % len(data))
    hasher.update(data)
    return hasher.hexdigest()


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.revisions = {}  # (repository, branch or commit) -> (commit, files)
        self.faults = {}  # file name -> (status, error code)
        self.requests = []
        self.lists_sizes = True
        self.offers_xet = False
        self.gives_hashes = True
        self.takes_ranges = True
        self.in_transit = {}  # file name -> what becomes of the bytes that are sent; fewer cut the connection
        self.starts = []  # of the files' bytes that were sent
        self.endpoint = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *failure):
        self.shutdown()
        self.server_close()

    def publish(self, repo, files, branch="main"):
        commit = hashlib.sha1(repr((repo, files)).encode()).hexdigest()
        self.revisions[repo, branch] = self.revisions[repo, commit] = (commit, files)

    def environment(self, folder):
        """For a process that should know no other hub."""
        return {"HF_ENDPOINT": self.endpoint, "HF_HOME": str(folder), "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""}

    def fetched(self):
        return [
            path.rsplit("/", 1)[1]
            for method, path in self.requests
            if method == "GET" and "/resolve/" in path
        ]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append((self.command, path))
        parts = [unquote(part) for part in path.removeprefix("/api/models").split("/")[1:]]
        repo, revision, name = "/".join(parts[:2]), "".join(parts[3:4]), "/".join(parts[4:])
        if not any(repo == known for known, _ in hub.revisions):
            return self.fail(404, "RepoNotFound")
        if (repo, revision) not in hub.revisions:
            return self.fail(404, "RevisionNotFound")
        if name in hub.faults:
            return self.fail(*hub.faults[name])
        commit, files = hub.revisions[repo, revision]
        if name:
            etag = hash_of(name, files[name])
            headers = {"X-Repo-Commit": commit, "ETag": f'"{etag if hub.gives_hashes else etag[:12]}"'}
            if hub.offers_xet:
                headers |= {"X-Xet-Hash": "0" * 64, "X-Xet-Refresh-Route": f"{hub.endpoint}/xet"}
            return self.send_file(name, files[name], headers)
        siblings = [
            {"rfilename": n, "size": len(data) if hub.lists_sizes else None} for n, data in files.items()
        ]
        for each in siblings if hub.lists_sizes and hub.gives_hashes else ():
            if is_large(name := each["rfilename"]):
                each["lfs"] = {"sha256": hash_of(name, files[name]), "size": each["size"], "pointerSize": 134}
        return self.reply(200, json.dumps({"id": repo, "sha": commit, "siblings": siblings}).encode(), {})

    do_HEAD = do_GET

    def send_file(self, name, data, headers):
        hub, status, start = self.server, 200, 0
        if hub.takes_ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            status, start, last = 206, int(asked[1]), int(asked[2] or len(data) - 1)
            headers["Content-Range"], data = f"bytes {start}-{last}/{len(data)}", data[start : last + 1]
        headers["Content-Length"] = len(data)
        if self.command == "GET":
            hub.starts.append(start)
            data = hub.in_transit.get(name, bytes)(data)
        self.reply(status, data, headers)

    def fail(self, status, code):
        self.reply(status, b"", {"X-Error-Code": code})

    def reply(self, status, body, headers):
        self.send_response(status)
        for key, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):  # the client was interrupted
                self.wfile.write(body)

    def log_message(self, *arguments):
        pass
