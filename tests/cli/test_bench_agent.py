"""`tritforge bench --agent` against a mock server whose tokens are bytes."""

import json
import shlex
import sys

import psutil
import pytest

from tritforge.bench.agent_day import agent_day
from tritforge.cli.main import main
from tritforge.host.network import LOOPBACK, Address, vacant

# Arguments: a port, a file that records the prompts, and a kind. It keeps only its last prompt.
MOCK = r"""
import json, os, sys
from http.server import BaseHTTPRequestHandler, HTTPServer
port, record, kind = sys.argv[1:]
last = ""

class Handler(BaseHTTPRequestHandler):
    def send(self, status, value):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def do_GET(self):
        self.send(200, {"data": [{"id": "mock"}]})

    def do_POST(self):
        global last
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path != "/v1/chat/completions" and kind == "bare":
            return self.send(404, {})
        if self.path == "/tokenize":
            return self.send(200, {"tokens": list(body["content"].encode())})
        if kind == "bare" and "system" in [each["role"] for each in body["messages"][1:]]:
            return self.send(500, {})
        prompt = json.dumps([body.get("tools"), *body["messages"]])[:-1]
        if self.path == "/apply-template":
            return self.send(200, {"prompt": prompt})
        usage = {"prompt_tokens": len(prompt), "completion_tokens": body["max_tokens"]}
        cached, last = len(os.path.commonprefix([last, prompt])), prompt
        if kind != "bare":
            usage["prompt_tokens_details"] = {"cached_tokens": cached}
        with open(record, "a") as file:
            print(json.dumps([os.getpid(), prompt, len(prompt) - cached]), file=file)
        self.send(200, {"usage": usage})

HTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
"""


@pytest.fixture(autouse=True)
def _home(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITFORGE_HOME", str(tmp_path / "home"))


def free_port():
    return vacant(Address(LOOPBACK, 0)).port


def replayed(tmp_path, capsys, kind):
    port, record = free_port(), tmp_path / "record"
    start = shlex.join([sys.executable, "-c", MOCK, str(port), str(record), kind])
    assert not main(["bench", "--agent", f"localhost:{port}", "--start", start, "--scale", "0.01", "--json"])
    return json.loads(capsys.readouterr().out), [json.loads(line) for line in record.read_text().splitlines()]


def test_it_counts_what_was_computed_and_what_was_new(tmp_path, capsys):
    report, record = replayed(tmp_path, capsys, "counting")
    processes, prompts, computed = zip(*record, strict=True)
    assert [each["computed_tokens"] for each in report["requests"]] == list(computed)
    starts = {prompt[: end + 1] for prompt in prompts for end in range(len(prompt))}
    assert report["total"]["new_tokens"] == len(starts) < report["total"]["computed_tokens"]
    assert next(each for each in report["requests"] if each["name"] == "retry")["new_tokens"] == 0
    assert len(set(processes)) == len(report["start_seconds"]) == 3
    assert not any(map(psutil.pid_exists, processes))
    assert report["notes"] == []


def test_a_server_that_tells_little_is_still_timed(tmp_path, capsys):
    report, record = replayed(tmp_path, capsys, "bare")
    assert len(report["requests"]) == len(record) == len(agent_day())
    assert (report["total"]["new_tokens"], report["total"]["computed_tokens"]) == (None, None)
    assert "late system message" in report["notes"][0]


def test_a_day_depends_on_its_seed_alone():
    assert agent_day(0.1, 5) == agent_day(0.1, 5)
    one, other = (json.dumps(agent_day(0.1, seed)[0].tools) for seed in (5, 6))
    assert one[:100] != other[:100]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--agent", "http://0.0.0.0:{port}"], "not a loopback address"),
        (["--agent", "ftp://localhost:{port}"], "not an http URL"),
        (["--agent", "localhost:{port}"], "start the server, or give --start"),
        (["--agent", "localhost:{port}", "--start", "no-such-server"], "cannot run no-such-server"),
        (["--agent", "localhost:{port}", "--start", "{python} -c exit(3)"], "exit status 3"),
        (["--agent", "localhost:{port}", "--rounds", "2"], "--rounds does not go with --agent"),
        (["-m", "Falcon-E-1B", "--scale", "2"], "--scale needs --agent"),
        ([], "give a model with -m"),
    ],
)
def test_faults_name_their_cause(words, said, capsys):
    words = [word.format(port=free_port(), python=shlex.quote(sys.executable)) for word in words]
    try:
        status = main(["bench", *words])
    except SystemExit as error:
        status = error.code
    assert status
    assert said in capsys.readouterr().err
