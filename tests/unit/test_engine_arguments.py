"""Mistakes in the arguments of run, serve and worker get one line, before anything is started."""

import pytest

from tritforge.cli.main import main


@pytest.fixture
def one_line(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITFORGE_HOME", str(tmp_path))
    for variable in ("TRITFORGE_API_KEY", "LLAMA_API_KEY"):
        monkeypatch.delenv(variable, raising=False)

    def said(arguments, status):
        with pytest.raises(SystemExit, match=f"^{status}$"):
            raise SystemExit(main(arguments))
        output, errors = capsys.readouterr()
        assert not output
        (line,) = errors.splitlines()
        return line

    return said


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run -- -b 0", "argument -b/--batch-size after --: expected a whole number from 1 to"),
        ("run -- -b 8 --batch_size x", "found 'x'"),
        ("run -- -np 0", "from 1 to 256"),
        ("run -- -np -1", "from 1 to 256"),
        ("run -- -t 99999", "to 512"),
        ("serve -- -tb 9999", "to 512"),
        ("run -- --mirostat 7", "from 0 to 2"),
        ("run -- --temp nan", "found 'nan'"),
        ("run -- --top-p 1e39", "a number from -1e+30 to 1e+30"),
        ("run -- -m other.gguf", "give -m before the --"),
        ("serve -- --rpc 127.0.0.1:1", "give --rpc before the --"),
        ("serve -- --rpc=127.0.0.1:1", "give --rpc before the --"),
        ("run -- -gan 3", "only llama-completion knows -gan"),
        ("serve -- --models-max few", "argument --models-max: expected a whole number"),
        ("serve -- --ssl-key-file k", "put a proxy that adds TLS"),
        ("serve -- -b 2", "at least --parallel, which is 4"),
        ("serve -- --api-prefix x", "expected a path such as /llama, found 'x'"),
        ("run -p caf\udce9", "expected UTF-8 text"),
    ],
)
def test_what_llama_cpp_would_crash_on(one_line, line, message):
    command, *words = line.split()
    assert message in one_line([command, "-m", "nowhere.gguf", *words], 2)


def test_a_variable_that_asks_for_tls_is_not_ignored(one_line, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_SSL_KEY_FILE", "key.pem")
    assert "unset LLAMA_ARG_SSL_KEY_FILE: the server speaks plain HTTP" in one_line(["serve"], 2)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--host", "0.0.0.0"], 1, "needs a key; set TRITFORGE_API_KEY"),
        (["--host", ""], 1, "is not an address"),
        (["--api-key", ","], 1, "without spaces, commas"),
        (["--api-key", ""], 1, "without spaces, commas"),
        (["--", "--host", "127.0.0.2"], 2, "give --host before the --"),
        (["--port", "65536"], 2, "expected a whole number from 0 to 65535"),
    ],
)
def test_a_servers_address_and_key(one_line, arguments, status, message):
    assert message in one_line(["serve", "--port", "0", "-m", "nowhere.gguf", *arguments], status)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["run", "--rpc", "localhost"], 2, "expected HOST:PORT, found 'localhost'"),
        (["run", "--rpc", "localhost:1,"], 2, "expected HOST:PORT, found ''"),
        (["run", "--rpc", "localhost:0"], 2, "expected a whole number from 1"),
        (["run", "--rpc", "localhost:1,127.0.0.1:1"], 1, "127.0.0.1:1 is named twice"),
        (["worker", "--host", "::1"], 1, "is not an IPv4 address"),
    ],
)
def test_the_addresses_of_workers(one_line, arguments, status, message):
    assert message in one_line(arguments, status)
