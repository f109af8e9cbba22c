"""The name of everything that is written into a home and can be made again. `clean` frees all of these."""

from enum import Enum


class Output(Enum):
    """Files and folders, relative to the home. `{}` stands for a part that varies, such as a version."""

    ARCHIVE = "build/downloads/llama_cpp_python-{}.tar.gz"
    ARCHIVE_STAGE = "build/downloads/pip"
    CHAT_PAGE = "build/chat-page"
    CODEGEN = "build/codegen"
    CROSS_BUILD = "build/cross"
    ENGINE_OBJECTS = "build/engine"
    GPU_COPIES = "build/gpu-copies"
    KERNEL_OBJECTS = "build/kernels"
    LORA_COPIES = "build/adapters"
    MODEL_CHECKS = "build/token-checks"
    MODEL_SETTINGS = "build/settings"
    PREFIXES = "build/prefixes"
    RELEASE = "build/release"
    SANITIZED_BUILD = "build/sanitize"
    SOURCE_TREE = "thirdparty/llama.cpp-{}"
    TEST_BUILD = "build/tests"
    TUNING = "build/tuning"
    ZIG = "build/zig"


class Log(Enum):
    """`{}` stands for a port."""

    BENCH = "bench.log"
    CHAT_HISTORY = "chat-history.txt"
    CHAT_PAGE = "chat-page.log"
    CHECK = "check.log"
    DOWNLOAD = "download.log"
    ENGINE = "engine.log"
    INSTALL = "install.log"
    KERNELS = "kernels.log"
    PERPLEXITY = "perplexity.log"
    RUN = "run.log"
    SERVER = "server-{}.log"
    TUNING = "tuning.log"
    VERIFY = "verify.log"
    WORKER = "worker-{}.log"


# What `{}` can be. A home may be any folder, so a name that only looks like ours must not match.
VARYING_PARTS: dict[Output | Log, str] = {
    Output.ARCHIVE: "*",
    Output.SOURCE_TREE: "[0-9a-f]" * 12 + "*",
    Log.SERVER: "[0-9]*",
    Log.WORKER: "[0-9]*",
}
