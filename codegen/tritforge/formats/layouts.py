"""The layouts into which the engine repacks weights. templates/matmul/layouts.h draws them."""

from typing import NamedTuple


class Layout(NamedTuple):
    name: str
    in_groups: bool  # it has a scale for each group of weights, and not one for the matrix
    binary: bool = False
    # What a nibble holds, where single tokens are looked up by nibbles. Otherwise they are multiplied.
    code: str | None = None
    one_at_a_time: int = 1  # up to so many tokens, turning a block into quads does not pay


LAYOUT_BY_NAME = {
    layout.name: layout
    for layout in (
        Layout("i2_s", in_groups=False),
        Layout("tl1", in_groups=False, code="pairs", one_at_a_time=2),
        Layout("tl2", in_groups=False, code="triples", one_at_a_time=4),
        Layout("q2_0", in_groups=True),
        Layout("tq1_0", in_groups=True, code="triples", one_at_a_time=4),
        Layout("q1_0", in_groups=True, code="bits", binary=True),
    )
}
