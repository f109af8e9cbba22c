"""Which layout a run gets, and what `models` and `show` tell before a download."""

import json
from dataclasses import asdict, replace
from types import SimpleNamespace

import pytest

from tritforge.cli.main import main
from tritforge.errors import BuildError
from tritforge.formats.layouts import GROUP_RIVALS, RIVALS
from tritforge.host.paths import Home
from tritforge.host.progress import SILENT
from tritforge.kernels import race, speeds
from tritforge.kernels.speeds import TIME_SHARES, Speeds
from tritforge.shapes.catalog import find_listed, load_shipped
from tritforge.store import layout_choice, prospects
from tritforge.store.last_model import Selection
from tritforge.store.layout_choice import choose_kernel
from tritforge.store.listed_sizes import download_bytes, expected_header
from tritforge.store.prospects import prospect_of

CATALOG = load_shipped()
RATES = {"i2_s": 80e9, "tl2": 100e9, "q2_0": 80e9, "tq1_0": 100e9, "q1_0": 160e9}


def machine(*ratios):
    by_tokens = dict(zip(TIME_SHARES, ratios, strict=True))
    return Speeds(20e9, RATES, {rivals.compact: by_tokens for rivals in RIVALS})


WIDE, COMPACT = machine(1.2, 1.2, 1.2, 1.2), machine(0.8, 1, 1, 1)


def header_of(name):
    return expected_header(find_listed(CATALOG, name))


class Races(list):
    """The numbers of threads that were raced on."""

    result = COMPACT


@pytest.fixture
def races(monkeypatch, tmp_path):
    races = Races()

    def run(command, *rest, **options):
        races.append(int(command[3]))
        return json.dumps(asdict(races.result))

    monkeypatch.setattr(speeds, "run_logged", run)
    monkeypatch.setattr(speeds, "usable_threads", lambda: 8)
    monkeypatch.setenv("TRITFORGE_HOME", str(tmp_path))
    return races


@pytest.fixture(autouse=True)
def free(monkeypatch):
    def free(gigabytes):
        for module in (layout_choice, prospects):
            monkeypatch.setattr(module, "available_memory", lambda: int(gigabytes * 1e9))

    free(64)
    return free


def chosen(header, kernel=None, **options):
    options = {"isa": "avx2", "threads": 2} | options
    return choose_kernel(Home.find(), header, Selection(header.path, kernel), SILENT, **options)


@pytest.mark.parametrize(
    ("ratios", "winner"),
    [
        ((0.87, 1.1, 1.1, 1.05), "tq1_0"),
        ((1.01, 1.01, 1.01, 1.01), "tq1_0"),  # a tie
        ((0.95, 1.6, 1.6, 1.05), "q2_0"),
        ((0.95, 1, 1, 1.3), "q2_0"),
        ((1.1, 1, 1, 1), "q2_0"),
    ],
)
def test_every_kind_of_work_counts(ratios, winner):
    assert machine(*ratios).winner(GROUP_RIVALS) == winner


@pytest.mark.parametrize(("result", "side"), [(WIDE, 0), (COMPACT, 1)])
def test_the_machine_chooses_whatever_the_file(races, result, side):
    races.result = result
    found = [chosen(header_of(name)) for name in ("Falcon-E-1B", "Ternary-Bonsai-4B", "Ternary-Bonsai-2-2B")]
    assert found == [RIVALS[0][side], GROUP_RIVALS[side], GROUP_RIVALS[side]]


def test_one_race_for_each_instruction_set_and_number_of_threads(races):
    falcon = header_of("Falcon-E-1B")
    for options in ({}, {}, {"threads": 4}, {"threads": 8}, {"threads": 64}, {"isa": "portable"}, {}):
        chosen(falcon, **options)
    assert races == [2, 4, 8, 2]


@pytest.mark.parametrize("damage", ["", "[]", "{}", '{"read_bytes": 0, "weights": {}, "ratios": {}}'])
def test_a_damaged_result_is_measured_again(races, tmp_path, damage):
    chosen(header_of("Falcon-E-1B"))
    next(tmp_path.rglob("speeds-*")).write_text(damage)
    assert (chosen(header_of("Falcon-E-1B")), races) == ("tl2", [2, 2])


@pytest.mark.parametrize("changed", ["cpu_name", "cpu_signature", "templates_digest"])
def test_another_cpu_or_other_kernels_are_raced_again(races, monkeypatch, changed):
    assert chosen(header_of("Falcon-E-1B")) == "tl2"
    monkeypatch.setattr(speeds, changed, lambda: "another")
    races.result = WIDE
    assert chosen(header_of("Falcon-E-1B")) == "i2_s"


def test_a_home_that_cannot_be_written_keeps_the_files_own_layout(races, monkeypatch):
    monkeypatch.setattr(speeds.os, "access", lambda *arguments: False)
    found = [chosen(header_of(name)) for name in ("Falcon-E-1B", "Ternary-Bonsai-2-2B")]
    assert (found, races) == (["i2_s", "tq1_0"], [])


def test_the_layout_that_takes_less_time_wins(monkeypatch):
    rates = RATES | {"tq1_0": 40e9}

    def timed(library, shape, tokens, contestants, *rest):
        seconds = [shape.m * shape.k / rates[layout] for layout, _ in contestants]
        return SimpleNamespace(round=lambda indices, backwards: [seconds[index] for index in indices])

    monkeypatch.setattr(race, "Race", timed)
    found = race.measure(SimpleNamespace(packed_size=lambda layout, shape: shape.m * shape.k // 4), 2)
    assert [found.winner(rivals) for rivals in RIVALS] == ["tl2", "q2_0"]
    assert (found.weights, found.read_bytes) == (pytest.approx(rates), pytest.approx(40e9))


def test_nothing_is_raced_where_there_is_no_choice(races):
    falcon = header_of("Falcon-E-1B")
    names_one = replace(falcon, metadata=falcon.metadata | {"tritforge.kernel": "tl1"})
    tiny = replace(falcon, tensors=falcon.tensors[:12])
    assert [chosen(header) for header in (names_one, tiny, header_of("Bonsai-4B"))] == [None] * 3
    assert (chosen(falcon, "tl1"), races) == ("tl1", [])
    assert chosen(names_one, "i2_s") == "tl2"  # -q i2_s names a type of file


def test_the_compact_layout_where_only_it_fits(races, free):
    races.result, large = WIDE, header_of("Ternary-Bonsai-2-27B")
    free(9.5)
    assert chosen(large) == "q2_0"
    assert chosen(large, context=65536) == chosen(large, conversations=4) == "tq1_0"
    assert chosen(large, context=0) == "tq1_0"  # all that it was trained for
    free(8)
    assert chosen(large) == "tq1_0"


@pytest.mark.parametrize(
    ("name", "gigabytes"),
    [("Ternary-Bonsai-2-27B", 5.9), ("BitNet-2B-4T", 1.2), ("1bitLLM-3B", 13.3), ("BitCPM-8B", 2.6)],
)
def test_a_download_is_the_file_or_the_checkpoint_that_would_come(name, gigabytes):
    assert round(download_bytes(find_listed(CATALOG, name)) / 1e9, 1) == gigabytes


def test_an_estimate_counts_only_what_a_token_reads():
    def seconds(name):
        return 0.9 / prospect_of(find_listed(CATALOG, name), COMPACT).tokens_per_second

    # Falcon-E has 1.585 billion ternary weights, and a head of 71 MB. Its embeddings are not read.
    assert seconds("Falcon-E-1B") == pytest.approx(1.585e9 / 100e9 + 71.3e6 / 20e9, rel=0.01)
    assert seconds("Maple") < seconds("Falcon-E-3B")  # 8 of its 256 experts


def test_an_estimate_counts_a_tied_head_and_a_recurrent_state():
    def bytes_read(name):
        only_memory = replace(COMPACT, weights=dict.fromkeys(RATES, 1e30))
        return 0.9 * 20e9 / prospect_of(find_listed(CATALOG, name), only_memory).tokens_per_second

    # BitNet's head is its table of embeddings, at a byte or more for each weight.
    assert bytes_read("BitNet-2B-4T") > 128256 * 2560
    # 48 delta nets of 48 heads each read and write 128 x 128 floats.
    assert bytes_read("Ternary-Bonsai-2-27B") > 2 * 48 * 48 * 128 * 128 * 4


def test_the_table_and_the_records(races, free, capsys):
    free(4)
    assert main(["models"]) == 0
    table, notes = capsys.readouterr()
    rows = {line.split()[0]: " ".join(line.split()[1:-1]) for line in table.splitlines()}
    assert rows["Ternary-Bonsai-2-27B"].startswith("5.9 GB 7.8 GB no ~")
    assert rows["Ternary-Bonsai-2-2B"].endswith("think, tools, see")
    assert rows["BitNet-Embedding-270M"].endswith("yes embed")
    assert "estimate" in notes and "2048x2048" not in table

    assert main(["models", "--json"]) == 0
    records = {record["name"]: record for record in json.loads(capsys.readouterr().out)}
    assert {name for name, record in records.items() if not record["fits"]} == {
        name for name in records if "27B" in name or name == "Maple"
    }
    assert records["Falcon-E-1B"].keys() >= {"family", "repos", "hidden_size", "tensor_bytes", "memory_bytes"}


def test_a_measurement_on_a_busy_machine_does_not_last(races, capsys):
    busy = replace(COMPACT, read_bytes=4e9, weights={layout: rate / 5 for layout, rate in RATES.items()})
    tables = []
    for result in (busy, COMPACT, busy):
        races.result = result
        assert main(["models"]) == 0
        tables.append(capsys.readouterr().out)
    assert tables[0] != tables[1] == tables[2]


@pytest.mark.parametrize("name", ["falcon-e-1b", "tiiuae/Falcon-E-1B-Instruct", "Falcon-E-1B:i2_s"])
def test_show_before_a_download(races, capsys, name):
    assert main(["show", name]) == 0
    shown = capsys.readouterr().out
    assert all(words in shown for words in ("not on this machine", "665 MB", "9216x2048", "estimate"))
    assert main(["show", name, "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["file"], record["fits"], record["matrices"][0]) == (None, True, [2048, 2048])


def test_a_race_that_fails_leaves_the_files_own_layout(races, monkeypatch):
    def fail(command, log, failure, remedy, **options):
        raise BuildError(failure, remedy=remedy)

    header = header_of("Falcon-E-1B")
    assert chosen(header, threads=3) == "tl2"
    monkeypatch.setattr(speeds, "run_logged", fail)
    assert chosen(header) == "i2_s"
