"""What stock llama.cpp can compute. A TQ2_0 file is meant for it, so nothing else is written as one."""

from pathlib import Path

from tritforge.architectures.dimensions import Dimensions
from tritforge.errors import ModelError
from tritforge.host import advice


def check_stock_can_run(source: Path, architecture: str, dimensions: Dimensions, *, tied: bool) -> None:
    if architecture in ("bitnet-b1.58", "bitnet-25"):
        reason = f"it does not know the architecture {architecture}, and its BitNet has SiLU for squared ReLU"
    elif architecture == "bitnet" and not tied:
        reason = "its BitNet always takes the embeddings for the output head, and this model has its own"
    elif (
        architecture == "bitnet"
        and dimensions.num_attention_heads * dimensions.head_dim != dimensions.hidden_size
    ):
        reason = "its BitNet ignores head_dim"
    else:
        return
    raise ModelError(
        f"stock llama.cpp would compute {source} wrongly: {reason}",
        remedy=f"use {advice.option('-q', 'i2_s')}",
    )
