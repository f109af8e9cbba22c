"""The layouts into which the engine repacks weights. templates/matmul/layouts.h draws them."""

from typing import NamedTuple


class Layout(NamedTuple):
    name: str
    group_bytes: int | None = None  # for a group of weights and its scale; None with one scale for a matrix
    binary: bool = False
    # What a nibble holds, where single tokens are looked up by nibbles. Otherwise they are multiplied.
    code: str | None = None


LAYOUT_BY_NAME = {
    layout.name: layout
    for layout in (
        Layout("i2_s"),
        Layout("tl1", code="pairs"),
        Layout("tl2", code="triples"),
        Layout("q2_0", group_bytes=34),
        Layout("tq1_0", group_bytes=29, code="triples"),
        Layout("q1_0", group_bytes=18, code="bits", binary=True),
    )
}


class Rivals(NamedTuple):
    """Two layouts of the same ternary weights. Which of them is faster depends on the machine."""

    wide: str  # 2 bits for a weight
    compact: str  # about 1.6


I2_S_RIVALS, GROUP_RIVALS = Rivals("i2_s", "tl2"), Rivals("q2_0", "tq1_0")
RIVALS = (I2_S_RIVALS, GROUP_RIVALS)
