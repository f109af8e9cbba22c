"""What we make of Windows' answers, which stand-ins give here."""

import ctypes
import io
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tritforge.errors import EngineError, from_os_error
from tritforge.host import windows
from tritforge.host.commands import ending, raise_if_blocked
from tritforge.host.platforms import Platform
from tritforge.kernels.binding import KernelLibrary
from tritforge.verify import engine_vocabulary


@pytest.mark.parametrize(
    ("saved", "usable"),
    [(0x03, "sse2"), (0x07, "sse2 avx2 fma"), (0x27, "sse2 avx2 fma"), (0xE7, "sse2 avx2 fma avx512f")],
)
def test_features_follow_the_registers_that_even_an_old_windows_saves(monkeypatch, saved, usable):
    kernel = SimpleNamespace(
        IsProcessorFeaturePresent=lambda number: 0, GetEnabledXStateFeatures=lambda: saved
    )
    cpu = SimpleNamespace(features=["sse2", "avx2", "fma", "avx512f"])
    monkeypatch.setattr(ctypes, "CDLL", lambda name: kernel)
    monkeypatch.setattr(windows, "HERE", Platform("Windows", "x86_64"))
    monkeypatch.setitem(sys.modules, "archspec.cpu.detect", SimpleNamespace(CpuidInfoCollector=lambda: cpu))
    assert windows.features() == usable


@pytest.mark.parametrize("status", [0xC0E90002, 0xC0E9000A, 0xC0E9000D])
def test_a_program_that_smart_app_control_ends_is_no_crash(status):
    assert "Smart App Control" in ending(status)
    with pytest.raises(
        EngineError, match=r"Smart App Control.* blocked llama-server .*; run tritforge in WSL"
    ):
        raise_if_blocked(status, "llama-server")


def test_other_crashes_stay_crashes():
    raise_if_blocked(0xC0000005, "llama-server")
    assert ending(0xC0000005) == "a crash with code 0xc0000005"


@pytest.mark.parametrize(("code", "is_blocked"), [(4551, True), (4559, True), (4580, True), (193, False)])
def test_a_program_that_smart_app_control_does_not_start(code, is_blocked):
    error = OSError(22, "in the language of the user's Windows")
    error.winerror = code
    assert ("Smart App Control" in from_os_error(error).cause) == is_blocked


def blocked(path):
    error = OSError(22, "An Application Control policy has blocked this file")
    error.winerror = 4551
    raise error


def test_a_blocked_engine_library_is_not_blamed_on_the_model(monkeypatch, tmp_path):
    def child(command, **options):
        with pytest.raises(SystemExit) as ended:
            engine_vocabulary._answer_parent(*command[-2:])
        return subprocess.CompletedProcess(command, ended.value.code, "", "")

    monkeypatch.setattr(ctypes, "CDLL", blocked)
    monkeypatch.setattr(subprocess, "run", child)
    monkeypatch.setattr(sys, "stdin", io.StringIO("[]"))
    monkeypatch.setattr(engine_vocabulary, "find_library", lambda folder: folder / "libllama.dll")
    with pytest.raises(EngineError, match=r"Smart App Control.*libllama\.dll"):
        engine_vocabulary.engine_ids(tmp_path / "m.gguf", tmp_path, [])


def test_kernels_that_smart_app_control_does_not_load(monkeypatch, tmp_path):
    monkeypatch.setattr(ctypes, "CDLL", blocked)
    with pytest.raises(EngineError, match=r"Smart App Control.*kernels\.dll"):
        KernelLibrary(tmp_path / "kernels.dll")
