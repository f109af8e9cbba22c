"""What macOS says of its processor."""

import re
import subprocess
from functools import cache

# sysctl's names for the features, and Linux's.
_ARM = {"FEAT_DotProd": "asimddp", "FEAT_I8MM": "i8mm", "FEAT_BF16": "bf16", "FEAT_SME": "sme"}


@cache
def sysctl() -> dict[str, str]:
    """It lists the keys that it has, whatever it says of the others."""
    command = ["/usr/sbin/sysctl", "hw", "machdep.cpu", "sysctl.proc_translated"]
    said = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace").stdout
    return dict(re.findall(r"(?m)^([\w.]+): (.*)$", said))


def is_translated() -> bool:
    return sysctl().get("sysctl.proc_translated") == "1"


def features() -> str:
    keys = sysctl()
    if keys.get("hw.optional.arm64") == "1" and not is_translated():
        listed = [name for key, name in _ARM.items() if keys.get(f"hw.optional.arm.{key}") == "1"]
        return " ".join(["asimd", "asimddp", *listed])  # macOS 11 lacks the keys, and every Mac has these two
    listed = [keys.get(f"machdep.cpu.{key}", "") for key in ("features", "leaf7_features")]
    return " ".join(listed).lower().replace("avx1.0", "avx").replace("avx512vnni", "avx512_vnni")


def fast_cores() -> int:
    """0 where the cores are all alike. Some chips have two fast kinds, and older systems name no kind."""
    keys = sysctl()
    return sum(
        int(keys.get(f"hw.perflevel{level}.physicalcpu", 0))
        for level in range(int(keys.get("hw.nperflevels", 1)))
        if level == 0 or keys.get(f"hw.perflevel{level}.name", "Efficiency") != "Efficiency"
    )
