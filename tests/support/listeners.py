"""A server or worker that a test has started, on the loopback interface."""

import json
import subprocess
import tempfile
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        for _ in range(100):
            if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
                return True
            with suppress(psutil.TimeoutExpired):
                process.wait(0.1)
        return False
    return True


class Listener:
    def __init__(self, user, program, *args, env=None):
        with tempfile.NamedTemporaryFile(dir=user.cwd, delete=False) as errors:
            self._errors = user.cwd / errors.name
            self.launcher = subprocess.Popen(
                user.command(program, *args),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                cwd=user.cwd,
                env=user.env | (env or {}),
                start_new_session=True,
            )
        deadline = threading.Timer(900, self.launcher.kill)
        deadline.start()
        self.shown = self.launcher.stdout.readline().strip()
        deadline.cancel()
        if not self.shown:
            self.launcher.kill()
            raise AssertionError(self.said())
        self.port = urlsplit("//" + self.shown.removeprefix("http://")).port
        self.engine = next(iter(self.engines), None)  # a server of many models starts with none

    @property
    def engines(self):
        return psutil.Process(self.launcher.pid).children()

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.launcher.terminate()
        self.launcher.communicate(timeout=60)
        assert "Traceback" not in self.said()

    def said(self):
        return self._errors.read_text("utf-8")

    def engine_has_ended(self):
        return has_ended(self.engine)

    def connection(self):
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=120))

    def ask(self, path, body=None, headers=None, method=None):
        """The response, with its content as `data`."""
        body = json.dumps(body) if isinstance(body, dict) else body
        with self.connection() as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
            response = connection.getresponse()
            response.data = response.read()
        return response
