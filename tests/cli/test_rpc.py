"""A model's layers on two workers."""

import os
import re
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress

import psutil
import pytest

from bundled import CHAT, CHATS, FRANCE, PARIS
from damage import damaged_copy
from engine_tools import call, free_port
from listeners import Listener
from tiny_models import build
from tritforge.convert.conversion import convert_file
from tritforge.errors import EngineError
from tritforge.host.network import Address
from tritforge.host.paths import KERNEL_LIBRARY, Home
from tritforge.runtime.rpc import answers, check_workers
from tritforge.runtime.worker_key import VARIABLE, key_file, worker_key


@pytest.fixture(scope="module")
def workers(ready):
    with ready.worker() as first, ready.worker() as second:
        yield first, second


def rpc(*workers):
    return "--rpc", ",".join(worker.shown for worker in workers)


def test_two_workers_give_the_tokens_of_one_process(ready, workers):
    story = ("-p", "Once upon a time", "-n", 300, "-t", 1, "--", "--seed", 5, "--ignore-eos")
    spread = ready.run(*rpc(*workers), "--verbose", *story)
    assert spread.stdout == ready.run(*story).stdout
    assert len(spread.stdout) > 600
    sizes = dict(re.findall(r"RPC\d\[(\S+)\] model buffer size = +([\d.]+)", spread.stderr))
    assert sizes.keys() == {worker.shown for worker in workers}
    assert "TRITFORGE_i2_s model buffer" not in spread.stderr  # no layer has stayed here
    for worker in workers:
        assert [c.laddr for c in worker.engine.net_connections() if c.status == psutil.CONN_LISTEN] == [
            ("127.0.0.1", worker.port)
        ]
        assert not psutil.LINUX or any(m.path.endswith(KERNEL_LIBRARY) for m in worker.engine.memory_maps())


def test_a_float_model_gives_the_same_tokens_on_workers_that_have_run_a_ternary_one(ready, workers):
    folder = build(ready.cwd / "float", "float").folder
    file = convert_file(folder, folder / "float.gguf", quant="f16").path
    assert ready.run(*rpc(*workers), *CHAT, stdin=FRANCE).stdout == PARIS
    story = ("-m", file, "-p", "Once upon a time", "-n", 400, "-t", 1, "--", "--seed", 5, "--ignore-eos")
    assert ready.run(*rpc(*workers), *story).stdout == ready.run(*story).stdout


def test_damaged_weights_never_reach_a_worker(ready, workers, tmp_path):
    said = ready.run(*rpc(*workers), "-m", damaged_copy(ready.gguf, tmp_path / "a.gguf"), *CHAT, status=1)
    assert "blk.3.ffn_up.weight is not ternary" in said.stderr.splitlines()[1]


def test_a_server_on_workers_keeps_them_to_itself(ready, workers):
    with ready.serve(*rpc(*workers)) as server:
        for case in CHATS[:8]:
            assert (
                case["reply"].encode()
                in server.ask("/v1/chat/completions", {"messages": case["messages"]}).data
            )
        said = ready.run(*rpc(workers[1]), *CHAT, stdin=FRANCE, status=1).stderr
        assert f"{workers[1].shown} does not reply: it is serving another run" in said
    assert ready.run(*rpc(*workers), *CHAT, stdin=FRANCE).stdout == PARIS


def test_an_absent_worker_is_named(ready, workers):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        absent = f"127.0.0.1:{unheard.getsockname()[1]}"
        for command in (["run", "-cnv"], ["serve", "--port", 0]):
            said = ready.tritforge(*command, "--rpc", f"{workers[0].shown},{absent}", status=1)
            (line,) = said.stderr.splitlines()
            assert f"the worker at {absent} cannot be reached" in line
            assert not said.stdout


@pytest.mark.parametrize(
    ("reply", "message"),
    [(b"HTTP/1.1 400 Bad Request\r\n\r\n", "is some other program"), (b"", "a tunnel that leads nowhere")],
)
def test_what_is_no_worker_is_named(ready, reply, message):
    def refuse():
        with other.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as other:
        threading.Thread(target=refuse, daemon=True).start()
        said = ready.run("--rpc", f"127.0.0.1:{other.getsockname()[1]}", "-cnv", status=1).stderr
    assert message in said


def test_one_worker_cannot_take_two_places(ready, workers):
    address = Address("127.0.0.1", workers[0].port)
    with pytest.raises(EngineError, match="is named twice"):
        check_workers([address, address], worker_key(ready.home))


@pytest.mark.parametrize("when", ["between answers", "during an answer"])
def test_a_worker_that_dies_is_named_and_the_other_lives_on(ready, workers, when):
    endless = ("-p", "Once", "-n", -1, "-t", 1, "--", "--ignore-eos", "--context-shift")
    with ready.worker() as doomed:
        command = ready.command(
            "run_inference.py", *rpc(workers[0], doomed), *(CHAT if when == "between answers" else endless)
        )
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, env=ready.env, text=True, **pipes) as run:
            try:
                print(FRANCE, file=run.stdin, flush=True)
                assert run.stdout.read(20)
                doomed.engine.kill()
                said = run.communicate(FRANCE, timeout=60)[1]
            finally:
                run.kill()
        assert run.returncode == 1
        assert f"error: the run has stopped: the worker at {doomed.shown} cannot be reached" in said
        assert doomed.launcher.wait(60) == 1
    assert ready.run(*rpc(workers[0]), *CHAT, stdin=FRANCE).stdout == PARIS


def test_a_server_with_a_dead_worker_is_unhealthy_and_ends_with_its_name(ready):
    with ready.worker() as doomed, ready.serve(*rpc(doomed)) as server:
        assert server.ask("/health").status == 200
        doomed.launcher.terminate()
        assert doomed.launcher.wait(60) == 0
        assert not doomed.engine.is_running()
        assert [server.ask(path).status for path in ("/health", "/v1/health")] == [503, 503]
        with suppress(ConnectionError):
            server.ask("/v1/completions", {"prompt": "Once"})
        assert server.launcher.wait(60) == 1
        assert f"the worker at {doomed.shown} cannot be reached" in server.said()


def test_a_busy_port_is_named(ready, workers):
    said = ready.tritforge("worker", "--port", workers[0].port, status=1).stderr
    assert f"port {workers[0].port} is in use" in said


def test_a_key_is_made_for_the_account_alone_and_shown_nowhere(ready, workers):
    key = key_file(ready.home).read_text("ascii").strip()
    assert len(key) == 64
    assert os.name == "nt" or key_file(ready.home).stat().st_mode & 0o777 == 0o600
    shown = [*workers[0].engine.cmdline(), workers[0].said()]
    assert key not in "".join([*shown, *(log.read_text("utf-8") for log in ready.home.logs.glob("worker*"))])


def test_a_client_with_another_key_is_told_so_and_gets_nothing(ready, workers):
    other = {VARIABLE: "the key of somebody else"}
    (line,) = ready.run(*rpc(workers[0]), *CHAT, stdin=FRANCE, status=1, env=other).stderr.splitlines()
    assert f"{workers[0].shown} has another key; copy {key_file(ready.home)} into" in line
    bench = ready.home.bin / "llama-bench", *rpc(workers[0]), "--list-devices"
    for env, is_served in [(other, False), ({}, False), ({VARIABLE: worker_key(ready.home)}, True)]:
        said = subprocess.run(bench, capture_output=True, text=True, env=os.environ | env)
        assert ("RPC0" in said.stdout) == is_served


@pytest.mark.parametrize(
    "opening", [b"", b"tritkey1" + bytes(32) + bytes(32)], ids=["no key", "a wrong proof"]
)
def test_llama_cpps_protocol_is_not_answered_without_the_key(workers, opening):
    heard = b""
    with socket.create_connection(("127.0.0.1", workers[0].port), 30) as stranger, suppress(ConnectionError):
        stranger.sendall(opening + b"\x0e\x18" + bytes(7 + 24))
        while received := stranger.recv(200):
            heard += received
    assert len(heard) <= len(opening) and not any(heard[40:])


def test_silent_strangers_keep_no_client_waiting(ready, workers):
    address = Address("127.0.0.1", workers[0].port)
    with ExitStack() as strangers:
        for number in range(150):  # more than a worker keeps
            strangers.enter_context(socket.create_connection(address, 30)).sendall(b"tritkey1"[: number % 9])
        assert ready.run(*rpc(workers[0]), *CHAT, stdin=FRANCE).stdout == PARIS


@pytest.mark.parametrize("client", ["tritforge", "engine"])
def test_an_impostor_learns_no_key_and_is_not_believed(ready, client):
    key, heard = worker_key(ready.home), []

    def pretend():
        with impostor.accept()[0] as connection, connection.makefile("rb") as requests:
            heard.append(requests.read(40))
            connection.sendall(heard[0])
            heard.append(requests.read(32))
            connection.sendall(heard[1])  # the client's own proof
            heard.append(requests.read(1))

    with socket.create_server(("127.0.0.1", 0)) as impostor:
        (thread := threading.Thread(target=pretend, daemon=True)).start()
        address = Address(*impostor.getsockname())
        if client == "tritforge":
            assert not answers(address, key)
        else:
            bench = ready.home.bin / "llama-bench", "--rpc", str(address), "--list-devices"
            subprocess.run(bench, capture_output=True, env=os.environ | {VARIABLE: key}, timeout=60)
        thread.join(60)
    assert [len(each) for each in heard] == [40, 32, 0]
    assert key[:16].encode() not in b"".join(heard)


def test_the_variable_overrides_the_file(ready):
    env = {VARIABLE: " a key that is longer than one block of SHA-256, so that it is hashed first\r\n"}
    with Listener(ready, "tritforge", "worker", "--port", 0, "-t", 1, env=env) as worker:
        assert ready.run(*rpc(worker), *CHAT, stdin=FRANCE, env=env).stdout == PARIS
        assert not answers(Address("127.0.0.1", worker.port), worker_key(ready.home))


def test_llama_cpps_worker_serves_nobody_if_it_is_given_no_key(engine_bin):
    said = call(engine_bin / "ggml-rpc-server", "-H", "127.0.0.1", "-p", free_port(), env={VARIABLE: ""})
    assert f"set {VARIABLE}" in said.stderr


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_a_key_file_may_come_from_any_editor(tmp_path, encoding):
    home = Home(tmp_path, tmp_path)
    key = worker_key(home)
    assert list(tmp_path.iterdir()) == [key_file(home)]
    key_file(home).write_bytes(f"{key} \r\n\r\n".encode(encoding))
    assert worker_key(home) == key


@pytest.mark.posix
@pytest.mark.parametrize(
    ("text", "mode", "said"),
    [("", 0o600, "not one line"), ("short", 0o600, "16 to 1024"), ("k" * 64, 0o644, "chmod 600")],
)
def test_a_weak_or_open_key_is_refused_and_kept(tmp_path, text, mode, said):
    file = key_file(home := Home(tmp_path, tmp_path))
    file.write_text(text, "ascii")
    file.chmod(mode)
    with pytest.raises(EngineError, match=said):
        worker_key(home)
    assert file.read_text("ascii") == text
