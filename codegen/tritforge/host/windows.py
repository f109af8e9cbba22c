"""What Windows says of its processor."""

import ctypes
import sys

from tritforge.host.platforms import HERE

_NEON, _AVX2, _AVX512, _DOT_PRODUCT = 19, 40, 41, 43


def cpu_name() -> str:
    if sys.platform != "win32":
        raise NotImplementedError
    import winreg

    with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
        return str(winreg.QueryValueEx(key, "ProcessorNameString")[0])


def features() -> str:
    """Windows names few features, but only it knows which registers it saves. The CPU tells the rest."""
    present = ctypes.CDLL("kernel32").IsProcessorFeaturePresent
    if HERE.architecture != "x86_64":
        return " ".join(
            name for name, number in (("asimd", _NEON), ("asimddp", _DOT_PRODUCT)) if present(number)
        )
    from archspec.cpu.detect import CpuidInfoCollector

    return " ".join(
        name
        for name in CpuidInfoCollector().features
        if present(_AVX512 if name.startswith("avx512") else _AVX2) or name.startswith("sse")
    )
