"""Choosing the numbers of threads, on made-up timings."""

from types import SimpleNamespace

from tritforge.architectures.dimensions import Matmul
from tritforge.host.cpu import fast_cores
from tritforge.host.paths import Home
from tritforge.host.threads import Threads, default_threads, remember_threads
from tritforge.kernels.tuning import threads


def test_prompts_and_generation_get_their_own_numbers(monkeypatch):
    for name, count in (("fast_cores", 8), ("usable_cores", 16), ("usable_threads", 24)):
        monkeypatch.setattr(threads, name, lambda count=count: count)

    def race(library, shape, tokens, contestants, count, weights):
        seconds = 1 + abs(count - (6 if tokens == 1 else 16))
        return SimpleNamespace(round=lambda indices, backwards: [seconds])

    monkeypatch.setattr(threads, "Race", race)
    assert threads.search_threads(None, "i2_s", Matmul(64, 128)) == Threads(generation=6, prompts=16)


def test_the_numbers_are_remembered_for_this_machine_only(tmp_path, monkeypatch):
    home, untuned = Home(tmp_path, tmp_path), Threads(fast_cores(), fast_cores())
    assert default_threads(home) == untuned
    remember_threads(home, Threads(300, 500))
    assert default_threads(home) == (300, 500)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("tritforge.host.threads.cpu_name", lambda: "Another CPU")
        assert default_threads(home) == untuned
    next(tmp_path.rglob("threads-*.json")).write_text("[300")
    assert default_threads(home) == untuned
