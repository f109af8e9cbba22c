"""A TQ2_0 file is meant for stock llama.cpp, so none is written of a model that it cannot compute."""

from pathlib import Path

from tritforge.architectures.base import Architecture
from tritforge.architectures.dimensions import Dimensions
from tritforge.errors import ModelError
from tritforge.host import advice


def check_stock_can_run(source: Path, architecture: Architecture, sizes: Dimensions, *, tied: bool) -> None:
    if objection := architecture.stock_objection(sizes, tied=tied):
        raise ModelError(
            f"no TQ2_0 file is written, since stock llama.cpp would compute {source} wrongly: {objection}",
            remedy=f"use {advice.option('-q', 'i2_s')}",
        )
