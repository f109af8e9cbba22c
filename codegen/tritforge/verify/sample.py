"""The text that both sides read: prose, numbers and code, with repeats that only attention can predict."""

SAMPLE = """\
The lighthouse keeper, Marta Okonkwo, wrote three numbers in her book every evening: the wind, the tide and \
the ships that had passed. On Monday she counted 14 ships, on Tuesday 27, and 14 + 27 = 41. \
"What is the capital of Norway?" asked her nephew. "The capital of Norway is Oslo," said Marta Okonkwo, \
and she wrote three numbers in her book.

def count_ships(days):
    total = 0
    for day in days:
        total += day.ships
    return total

Water is made of hydrogen and oxygen. It freezes at 0 degrees Celsius and boils at 100, and the salt in the \
sea makes it freeze a little later. The Moon pulls on the oceans, so most coasts see two high tides a day. \
The opposite of high is low, and the day after Monday is Tuesday.

Once upon a time, there was a curious fox who lived near the harbor. One cold evening a thick fog came over \
the water, and the fox heard a small voice calling in the dark. It was the nephew of the lighthouse keeper, \
who had lost his way while counting the ships. The fox took a lantern and led him home, step by step, and \
they shared a pot of soup by the fire. From that day on, Marta Okonkwo wrote four numbers in her book every \
evening: the wind, the tide, the ships that had passed, and the foxes.
"""

# For an embedding model, whose vector tells most of a text's end.
SENTENCES = [line.strip() for line in SAMPLE.splitlines() if line]
