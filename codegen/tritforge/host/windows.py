"""What Windows says of its processor."""

import ctypes
import sys

from tritforge.host.platforms import HERE

_NEON, _DOT_PRODUCT = 19, 43
_AVX_REGISTERS, _AVX512_REGISTERS = 0x04, 0xE4  # as bits of XCR0


def cpu_name() -> str:
    if sys.platform != "win32":
        raise NotImplementedError
    import winreg

    with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
        return str(winreg.QueryValueEx(key, "ProcessorNameString")[0])


def features() -> str:
    """Windows names few features, but only it knows which registers it saves. The CPU tells the rest."""
    kernel = ctypes.CDLL("kernel32")
    if HERE.architecture != "x86_64":
        known = (("asimd", _NEON), ("asimddp", _DOT_PRODUCT))
        return " ".join(name for name, number in known if kernel.IsProcessorFeaturePresent(number))
    from archspec.cpu.detect import CpuidInfoCollector

    # IsProcessorFeaturePresent denies AVX2 before Windows 10 version 2004.
    kernel.GetEnabledXStateFeatures.restype = ctypes.c_uint64
    saved = kernel.GetEnabledXStateFeatures()

    def is_usable(name: str) -> bool:
        registers = _AVX512_REGISTERS if name.startswith("avx512") else _AVX_REGISTERS
        return name.startswith("sse") or bool(saved & registers == registers)

    return " ".join(filter(is_usable, CpuidInfoCollector().features))
