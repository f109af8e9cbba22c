"""Arguments that several commands share."""

from argparse import Action, ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from tritforge.convert.options import EMBD_TYPES, FLOAT_MODEL_TYPES, QUANT_TYPES
from tritforge.formats.weight_formats import FORMATS
from tritforge.host.network import LOOPBACK, Address
from tritforge.host.paths import Home, users_path
from tritforge.runtime.sampling import MOST_TEMPERATURE
from tritforge.shapes.tiles import LAYOUTS

_Number = TypeVar("_Number", int, float)

MODEL_FORMS = "a folder, a GGUF file, a hub id, or a stored or listed name"


def path(text: str) -> Path:
    if not text:
        raise ArgumentTypeError("expected a path, found nothing")
    return users_path(text)


def model(text: str) -> str:
    path(text)
    return text


def complete_models(argument: Action) -> None:
    """Tell the shell's completion that it names a model."""

    def names(prefix: str, **others: object) -> list[str]:
        from tritforge.shapes.catalog import load_catalog
        from tritforge.store.inventory import stored_models

        known = [model.name for model in stored_models(Home.find())]
        return known + [model.name for model in load_catalog()]  # with no match, the shell offers paths

    vars(argument)["completer"] = names


def add_model_word(
    parser: ArgumentParser, nargs: str | None = None, forms: str = MODEL_FORMS, more: str = ""
) -> None:
    complete_models(parser.add_argument("model", type=model, nargs=nargs, metavar="MODEL", help=forms + more))


def add_lora(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--lora",
        type=path,
        action="append",
        default=[],
        metavar="ADAPTER",
        help="apply this LoRA adapter, a PEFT folder or a GGUF file; repeatable",
    )


def add_gpu(parser: ArgumentParser, does: str) -> None:
    parser.add_argument("--gpu", action="store_true", help=f"{does}, through CUDA, Metal or Vulkan")


def whole_number(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    return _ranged(int, least, most, f"a whole number from {least} to {most}")


def number(least: float, most: float) -> Callable[[str], float]:
    return _ranged(float, least, most, f"a number from {least:g} to {most:g}")


def _ranged(
    kind: Callable[[str], _Number], least: float, most: float, expected: str
) -> Callable[[str], _Number]:
    def parse(text: str) -> _Number:
        with suppress(ValueError):
            if least <= (value := kind(text)) <= most:
                return value
        raise ArgumentTypeError(f"expected {expected}, found {text!r}")

    return parse


def temperature(text: str) -> float:
    value = number(0, MOST_TEMPERATURE)(text)
    return value if value >= 1 / MOST_TEMPERATURE else 0.0


def workers(text: str) -> list[Address]:
    found = []
    for entry in text.split(","):
        host, _, port = entry.strip().rpartition(":")
        if not host or not port.isdecimal():
            raise ArgumentTypeError(f"expected HOST:PORT, found {entry!r}")
        found.append(Address(host, whole_number(1, 65535)(port)))
    return found


def add_listening(parser: ArgumentParser, port: int) -> None:
    parser.add_argument("--host", default=LOOPBACK, help=f"the address to listen on; default: {LOOPBACK}")
    parser.add_argument(
        "--port", type=whole_number(0, 65535), default=port, help=f"0 takes a free one; default: {port}"
    )


def add_verbose(parser: ArgumentParser) -> None:
    parser.add_argument("--verbose", action="store_true", help="show llama.cpp's log")


def add_threads(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-t", "--threads", type=whole_number(1, 512), metavar="N", help="default: one for each fast core"
    )


def add_shapes(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--shapes",
        type=path,
        action="append",
        default=[],
        metavar="DIR",
        help="also read this folder's shape files",
    )


def add_ternarize(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--ternarize",
        action="store_true",
        help="round float weights that were trained ternary but do not say so",
    )


def add_conversion(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-q",
        "--quant-type",
        type=str.lower,
        choices=QUANT_TYPES,
        default="i2_s",
        metavar="TYPE",
        help=f"{', '.join(LAYOUTS)}: one scale a tensor, or else the type that holds the model; "
        f"{', '.join(FORMATS)}: a scale for each group; {', '.join(FLOAT_MODEL_TYPES)}: float models; "
        "default: i2_s",
    )
    embeddings = parser.add_mutually_exclusive_group()
    embeddings.add_argument(
        "--embd-type", type=str.lower, choices=EMBD_TYPES, help="embeddings and head; q8_0 for ternary models"
    )
    embeddings.add_argument(
        "--quant-embd",
        action="store_const",
        const="f16",
        dest="embd_type",
        help="the same as --embd-type f16",
    )
    add_ternarize(parser)
    parser.add_argument(
        "--arm-layout", action="store_true", help="read an I2_S file that bitnet.cpp wrote on an ARM machine"
    )
