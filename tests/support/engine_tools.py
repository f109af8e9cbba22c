"""The programs of build/bin, started directly."""

import json
import os
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection

import numpy as np

PROMPT = [(token * token * 7 + 3) % 500 for token in range(24)]


def call(tool, *arguments, status=0, env=None):
    result = subprocess.run(
        [tool, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | (env or {}),
    )
    assert result.returncode == status, result.stderr
    return result


def run_logits(engine_bin, file, **options):
    """Over PROMPT, whose last four tokens go in one at a time."""
    ids = file.with_suffix(".ids")
    ids.write_text(" ".join(map(str, PROMPT)), "utf-8")
    return call(engine_bin / "tritforge-logits", file, ids, file.with_suffix(".f32"), 2, 4, **options)


def logits(engine_bin, file, **options):
    run_logits(engine_bin, file, **options)
    return np.fromfile(file.with_suffix(".f32"), np.float32).reshape(len(PROMPT), -1)


def refusal(engine_bin, file):
    return run_logits(engine_bin, file, status=1).stderr


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


@contextmanager
def listening(tool, *arguments):
    """Yields its port, on the loopback interface. Workers and servers share a key."""
    port, env = free_port(), os.environ | {"TRITFORGE_WORKER_KEY": "the key of the tests"}
    command = [tool, *map(str, [*arguments, "--host", "127.0.0.1", "--port", port])]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=env) as process,
    ):
        try:
            while not _is_ready(port, tool.name == "llama-server"):
                assert process.poll() is None, (log.seek(0), log.read())
                time.sleep(0.02)
            yield port
        finally:
            process.kill()


def serving(engine_bin, file, *arguments):
    settings = "-m", file, "-c", 256, "-np", 1, "-t", 2, "-fit", "off", "--no-warmup"
    return listening(engine_bin / "llama-server", *settings, *arguments)


def ask(port, path, body=None):
    """The status and the decoded answer."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body))
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def _is_ready(port, over_http):
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
        return not over_http or ask(port, "/health")[0] == 200
    return False
