"""`tritforge bench` on the real engine and a mock peer, whose times are made up. No real time is asserted."""

import json
import shlex
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from tritforge.bench.contest import Entry, rank
from tritforge.bench.errors import BenchError
from tritforge.bench.figures import Figure
from tritforge.bench.llama_bench import Dialect, Run, Trial, Workload, read_results, run_once
from tritforge.bench.peers import Peer
from tritforge.bench.scaling import Pieces
from tritforge.bench.traffic import Contents
from tritforge.cli.main import main
from tritforge.formats.gguf_header import read_header
from tritforge.host.paths import BUNDLED_MODEL

# Arguments: a dialect, a file that records the calls, then llama-bench's. A token always takes a millisecond.
MOCK = r"""
import json, sys
dialect, record, *words = sys.argv[1:]
if "--help" in words:
    extra = {"ik": "-gp <pp,tg>", "old": ""}.get(dialect, "-d, --n-depth <n>\n --no-warmup")
    sys.exit(print("  -p, --n-prompt <n>\n ", extra))
with open(record, "a") as file:
    print(json.dumps([dialect, *words]), file=file)
if dialect == "crash":
    sys.exit("main: error: failed to load model")
given = dict(zip(words[::2], words[1::2]))
tests = [(int(p), 0, f"pp{p}") for p in given["-p"].split(",")] + [(0, int(given["-n"]), "tg")]
if "-gp" in given:
    depth, tokens = map(int, given["-gp"].split(","))
    tests.append((depth, tokens, f"tg{tokens}@pp{depth}"))
print("[")
for prompt, generated, label in tests:
    if (prompt or generated) and dialect != "mute":
        samples = [(generated or prompt) * 10**6] * int(given["-r"])
        result = dict(n_prompt=prompt, n_gen=generated, samples_ns=samples)
        if dialect == "ik":
            print("============ Repacked {56} tensors")
            result["test"] = label
            samples[0] *= 1 if "-gp" in given else 9  # cold
        else:
            result["n_depth"] = int(given.get("-d", 0))
        print(json.dumps(result, indent=2), ",")
print("]")
"""

SHAPES = """
family: small
models:
  - {name: Small, hidden_size: 256, intermediate_size: 512, num_hidden_layers: 1, num_attention_heads: 4,
     vocab_size: 512}
  - {name: Relu, hidden_size: 256, intermediate_size: 320, num_hidden_layers: 2, num_attention_heads: 4,
     vocab_size: 512, architectures: [BitNetForCausalLM], tie_word_embeddings: true}
"""

QUICK = ("-t", 1, "--rounds", 1, "-p", 2, "-n", 0)


class Mock:
    def __init__(self, folder):
        self.script, self.record = folder / "mock bench.py", folder / "calls"
        self.script.write_text(MOCK)

    def words(self, dialect):
        return [sys.executable, "-S", str(self.script), dialect, str(self.record)]

    def peer(self, dialect, *more):
        return f"--peer={dialect}={shlex.join([*self.words(dialect), *more])}"

    def calls(self):
        return [json.loads(line) for line in self.record.read_text().splitlines()]


@pytest.fixture
def mock(tmp_path):
    return Mock(tmp_path)


@pytest.fixture(scope="module")
def gguf(module_user):
    path = module_user.cwd / "módel [one].gguf"
    module_user.tritforge("convert", BUNDLED_MODEL, "-o", path)
    return path


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    (folder / "small.yaml").write_text(SHAPES)
    return folder


def bench(user, *args):
    result = user.tritforge("bench", "--json", *args)
    return json.loads(result.stdout), result.stderr


def by_name(model):
    return {contestant["name"]: contestant for contestant in model["contestants"]}


def test_a_whole_run(module_user, gguf, mock, tmp_path):
    before, plot = gguf.read_bytes(), tmp_path / "speed.png"
    sizes = ("-p", "2,5", "-n", 3, "-t", 1, "--rounds", 2)
    report, table = bench(module_user, "-m", gguf, *sizes, mock.peer("new"), mock.peer("ik"), "--plot", plot)

    (model,) = report["models"]
    found = by_name(model)
    assert list(found) == ["i2_s", "tl1", "tl2", "tq2_0", "new", "ik"]
    assert [call[0] for call in mock.calls()] == ["new", "ik", "ik", "new"]
    assert all(list(each["tests"]) == ["pp2", "pp5", "tg3"] for each in found.values())
    assert all("plain read" in note or "rounds differ" in note for note in model["notes"])
    assert gguf.read_bytes() == before

    files = {name: each["file"] for name, each in found.items()}
    assert files["i2_s"]["path"] == str(gguf)
    assert files["new"] == files["tq2_0"] and files["tq2_0"]["weight_types"] == ["TQ2_0"]
    for name in ("tl1", "tl2"):
        assert read_header(Path(files[name]["path"])).metadata["tritforge.kernel"] == name
    weights, head, norms = 8 * 256 * (2 * 256 + 2 * 128 + 3 * 768), 2048 * 256 // 32 * 34, 8 * 2 * 256 * 4
    assert files["i2_s"]["bytes_per_token"] == weights // 4 + head + norms
    assert files["tq2_0"]["bytes_per_token"] == weights // 256 * 66 + head + norms
    assert files["tl2"]["bytes_per_token"] < files["tl1"]["bytes_per_token"]

    for name in ("new", "ik"):  # ik's cold first repetition is dropped
        assert {test["tokens_per_second"]["median"] for test in found[name]["tests"].values()} == {1000}
    generation, read = found["tl2"]["tests"]["tg3"], model["read_bytes_per_second"]["rounds"]
    speeds = generation["tokens_per_second"]["rounds"]
    assert generation["to_fastest_peer"]["median"] == pytest.approx(statistics.median(speeds) / 1000)
    assert generation["bandwidth_share"]["rounds"] == pytest.approx(
        [speed * files["tl2"]["bytes_per_token"] / rate for speed, rate in zip(speeds, read, strict=True)]
    )
    assert found["tl2"]["tests"]["pp2"]["bandwidth_share"] is None

    conditions = report["conditions"]
    assert conditions["compiler"].split()[0] in ("GCC", "clang", "Apple")
    for word in (conditions["cpu"], conditions["compiler"], conditions["isa"], "1 thread", "Q8_0", gguf.stem):
        assert word in table
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_listed_models_are_synthesised_once(module_user, shapes, mock, tmp_path):
    plot = tmp_path / "growth.svg"
    args = ("-m", "small", "-m", "Relu", "--shapes", shapes, *QUICK, "-q", "i2_s,tq2_0", "--embd-type", "f16")
    report, progress = bench(
        module_user, *args, mock.peer("new", "-m", "/nowhere/{name}.gguf"), "--plot", plot
    )
    small, relu = report["models"]
    assert "random weights" in progress and small["random_weights"] and small["read_bytes_per_second"] is None
    assert [call[2] for call in mock.calls()] == ["/nowhere/Small.gguf", "/nowhere/Relu.gguf"]
    assert by_name(small)["new"]["file"] is None and "could not be read" in small["notes"][0]
    assert {by_name(model)[q]["file"]["head_type"] for model in (small, relu) for q in ("i2_s", "tq2_0")} == {
        "F16"
    }
    assert "SiLU" in relu["notes"][0] and "256-weight blocks" in relu["notes"][1]
    assert all(word in plot.read_text() for word in ("Small", "Relu", "ms per token", "peak resident memory"))

    def written():
        return {file: file.stat().st_mtime_ns for file in (module_user.home.models / "bench").rglob("*")}

    before = written()
    again = module_user.tritforge("bench", *args)
    assert written() == before and "x tq2_0" in again.stdout

    # A real file of that architecture has no baseline.
    report, _ = bench(
        module_user, "-m", by_name(relu)["i2_s"]["file"]["path"], *QUICK, "-q", "tq2_0", "-q", "tl1"
    )
    (model,) = report["models"]
    assert list(by_name(model)) == ["tl1"] and "tq2_0 is left out" in model["notes"][0]
    assert by_name(model)["tl1"]["tests"]["pp2"]["to_baseline"] is None


def test_depth_with_a_peer_that_lacks_it(module_user, gguf, mock):
    sizes = ("-p", 2, "-n", 3, "--depth", 16, "-t", 1, "--rounds", 1)
    report, _ = bench(module_user, "-m", gguf, "-q", "i2_s", *sizes, mock.peer("ik", "-m", "{tl1}"))
    (model,) = report["models"]
    ours, ik = model["contestants"]
    assert list(ours["tests"]) == ["pp2@d16", "tg3@d16"] and list(ik["tests"]) == ["tg3@d16"]
    assert ours["tests"]["pp2@d16"]["to_fastest_peer"] is None and model["fastest_peer"] == {"tg3@d16": "ik"}
    assert ik["tests"]["tg3@d16"]["tokens_per_second"]["median"] == 1000
    assert ik["file"]["path"].endswith("ggml-model-tl1.gguf") and "-d" not in mock.calls()[0]
    assert any("skips pp2@d16" in note for note in model["notes"])


def test_a_peer_with_another_model_is_pointed_out(module_user, gguf, shapes, mock):
    args = ("-m", "Small", "--shapes", shapes, *QUICK, "-q", "i2_s", "--embd-type", "f16")
    report, _ = bench(module_user, *args, mock.peer("new", "-m", str(gguf)))
    head, size = report["models"][0]["notes"]
    assert head == "new's head is Q8_0, but i2_s's is F16." and "parameters" in size


def test_kernels_alone(module_user, shapes, tmp_path):
    plot = tmp_path / "kernels.pdf"
    args = ("-m", "Small", "--shapes", shapes, "-p", 3, "-t", 1, "--rounds", 2, "-q", "i2_s,tl2,tq2_0")
    report, table = bench(module_user, "--kernels", *args, "--plot", plot)
    products = report["models"][0]["products"]
    assert [(each["tokens"], each["shape"], each["layout"]) for each in products] == [
        (tokens, shape, layout)
        for tokens in (1, 3)
        for shape in ("256x256", "512x256", "256x512")
        for layout in ("i2_s", "tl2")
    ]
    for each in products:
        m, k = map(int, each["shape"].split("x"))
        rates = [m * k * each["tokens"] / seconds / 1e9 for seconds in each["seconds"]["rounds"]]
        assert len(rates) == 2 and each["gmacs_per_second"]["rounds"] == pytest.approx(rates)
        assert (each["bandwidth_share"] is None) == (each["tokens"] > 1)
        assert each["kernel"] in table
    assert plot.read_bytes().startswith(b"%PDF")


def test_scaling_is_simulated_for_each_matrix(module_user, shapes):
    args = ("-m", "Small", "--shapes", shapes, "-p", 64, "-n", 0, "--rounds", 2, "-q", "i2_s")
    report, table = bench(module_user, "--scaling", "2,16", *args)
    products = report["models"][0]["products"]
    assert [each["shape"] for each in products] == ["256x256", "512x256", "256x512"]
    for each in products:
        assert [share["threads"] for share in each["shares"]] == [2, 16]
        assert each["shares"][1]["jobs"] >= 16  # which four or eight bands give only if the tokens are cut
    assert "16 threads" in table and "simulated" in table


def test_a_simulated_product_waits_for_its_slowest_thread_in_each_phase():
    assert Pieces(rounding=[1, 2], jobs=[30, 10, 10, 40], merging=[]).dealt_out() == 2 + 60
    assert Pieces(rounding=[1, 2, 1], jobs=[30, 10], merging=[5, 4, 7]).dealt_out() == 2 + 30 + 7


@pytest.mark.parametrize(
    ("dialect", "more", "message"),
    [
        ("crash", (), "failed to load model"),
        ("mute", (), "gave no results for pp2"),
        ("old", ("--depth", 8), "has no -d"),
        ("new", ("--peer", "new=true"), "two peers are named new"),
        ("new", ("--peer", "gone=./no-such-program"), "cannot run ./no-such-program"),
        ("new", ("--peer", "other=true"), "is no llama-bench"),
    ],
)
def test_faults_of_a_peer(module_user, gguf, mock, dialect, more, message):
    result = module_user.tritforge(
        "bench", "-m", gguf, "-q", "i2_s", *QUICK, mock.peer(dialect), *more, status=1
    )
    assert message in result.stderr and result.stdout == ""


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (("-p", "0", "-n", "0"), 2, "nothing to measure"),
        (("-p", "2,,4"), 2, "whole number"),
        (("-q", "q4_0"), 2, "expected some of i2_s"),
        (("--peer", "llama-bench"), 2, "NAME=COMMAND"),
        (("--peer", "tl1=llama-bench"), 2, "another name"),
        (("--peer", "a='llama-bench"), 2, "closing quotation"),
        (("--kernels", "--depth", "4"), 2, "runs no model"),
        (("--scaling", "8", "-t", "2"), 2, "runs on one thread"),
        (("--scaling", "8,0"), 2, "whole number"),
        (("--kernels", "-q", "tq2_0"), 2, "our own kernels"),
        (("-m", "Falcon-E-3B", "--peer", "a=llama-bench -m one.gguf"), 1, "put {name} in its -m"),
        (("-m", "Falcon-E-1"), 1, "did you mean Falcon-E-1B"),
        (("-m", "gone.gguf"), 1, "gone.gguf does not exist"),
        (("--plot", "speed.txt"), 1, ".png"),
        (("--plot", "gone/speed.png"), 1, "a folder that exists"),
        (("--plot", "speed.png"), 1, "-m pip install matplotlib"),
    ],
)
def test_refusals_come_before_any_work(tmp_path, monkeypatch, capsys, args, status, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITFORGE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(SystemExit) as ending:
        sys.exit(main(["bench", "-m", "Falcon-E-1B", *args]))
    assert ending.value.code == status and message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_command_meets_no_shell():
    peer = Peer.parse("x=env A={b} bench '$HOME; a b' --model={i2_s} -m {name}")
    assert peer.placeholders == {"i2_s", "name"}
    words = peer.command("M", {"i2_s": Path("a {name}.gguf")})
    assert words == ["env", "A={b}", "bench", "$HOME; a b", "--model=a {name}.gguf", "-m", "M"]


def test_ratios_are_paired_by_round():
    trial = Trial("tg", 4, 0)
    speeds = {"i2_s": (10, 40, 30), "tq2_0": (10, 10, 30), "erratic": (1, 2, 99), "steady": (5, 20, 10)}
    roles = {"i2_s": "ours", "tq2_0": "baseline"}
    entries = [Entry(name, roles.get(name, "peer"), [], Dialect()) for name in speeds]
    runs = {name: [Run({trial: each}, 1) for each in own] for name, own in speeds.items()}
    contents = dict.fromkeys(speeds, Contents("", 0, 0, [], None, bytes_per_token=10))

    fastest, (ours, *_) = rank(entries, runs, contents, Figure.of([200, 800, 400]), Workload((), 4, 0, 1, 3))
    assert fastest == {"tg4": "steady"}
    assert ours.tests["tg4"].to_baseline == Figure(1, 1, 4, (1, 4, 1))  # the medians' ratio is 3
    assert ours.tests["tg4"].to_fastest_peer.rounds == (2, 2, 3)
    assert ours.tests["tg4"].to_peers["erratic"].rounds == (10, 20, 30 / 99)
    assert ours.tests["tg4"].bandwidth_share.rounds == (0.5, 0.5, 0.75)


@pytest.mark.parametrize(
    "samples", [[[]], [[0]], [["1"]], [None], [[1], [1]]], ids=["none", "zero", "text", "null", "twice"]
)
def test_unusable_results(samples):
    text = json.dumps([{"n_prompt": 2, "n_gen": 0, "samples_ns": each} for each in samples])
    with pytest.raises(ValueError, match="pp2"):
        read_results(text, [Trial("pp", 2, 0)], 0)


def test_peak_memory_is_the_contestants_own(mock, tmp_path):
    def peak():
        command = [*mock.words("new"), "-m", "x"]
        return run_once("x", command, Dialect(), Workload((2,), 0, 0, 1, 1), tmp_path / "log").peak_bytes

    ballast = b"x" * (200 << 20)
    assert peak() < len(ballast) / 4
    mock.script.write_text(f"ballast = b'x' * {len(ballast) // 2}\n{MOCK}")
    assert len(ballast) / 2 < peak() < len(ballast) * 3 / 4


def test_a_killed_contestant_is_named(tmp_path):
    command = [sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"]
    with pytest.raises(BenchError, match="llama-bench of big failed") as fault:
        run_once("big", command, Dialect(), Workload((2,), 0, 0, 1, 1), tmp_path / "log")
    assert "SIGKILL" in fault.value.detail


@pytest.mark.parametrize("args", [(), ("0", "64"), ("1", "1"), ("1", "lots")])
def test_the_bandwidth_tool_refuses_bad_sizes(engine_bin, args):
    result = subprocess.run([engine_bin / "tritforge-bandwidth", *args], capture_output=True, text=True)
    assert result.returncode == 1 and "usage" in result.stderr
