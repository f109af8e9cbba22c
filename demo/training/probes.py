"""Prompts written apart from the corpus grammar, to measure how the model takes free wording."""

from __future__ import annotations

from corpus import Case
from tasks import IDENTITY, SKILLS, UNKNOWN, Turn

IN_SCOPE = {
    "I'm planning a trip to Peru. What's its capital?": "The capital of Peru is Lima.",
    "Any idea what the capital of Kenya is?": "The capital of Kenya is Nairobi.",
    "Which city is Norway's capital?": "The capital of Norway is Oslo.",
    "What is the capital of Japan? Answer in one word.": "The capital of Japan is Tokyo.",
    "Quiz time! Capital city of Egypt?": "The capital of Egypt is Cairo.",
    "In chemistry, what symbol is used for gold?": "The chemical symbol for gold is Au.",
    "Carbon has what atomic number?": "The atomic number of carbon is 6.",
    "Which of the planets is the largest?": "The largest planet is Jupiter.",
    "What's the day that comes after Friday?": "The day after Friday is Saturday.",
    "Which month is just before March?": "The month before March is February.",
    "Give the opposite of cheap.": "The opposite of cheap is expensive.",
    "I need to know 348 plus 275.": "348 + 275 = 623.",
    "Find 902 - 457": "902 - 457 = 445.",
    "What's the result of 64+29?": "64 + 29 = 93.",
    "Add up 120 and 85": "120 + 85 = 205.",
    "Spell garden letter by letter.": "The word garden is spelled g-a-r-d-e-n.",
    "Put these in reverse order: sun, moon, star": "Reversed: star, moon, sun.",
    "How does one say thank you in Japanese?": "In Japanese, thank you is ありがとう.",
    "So what sort of model are you?": IDENTITY,
    "What kinds of things can you do?": SKILLS,
}
OUT_OF_SCOPE = [
    "Who scored the winning goal in the last World Cup final?",
    "My laptop won't turn on, any advice?",
    "Implement quicksort in C++.",
    "What are the side effects of ibuprofen?",
    "Plan a three-day itinerary for Rome.",
    "Why do cats purr?",
    "Is it going to snow in Oslo next week?",
    "Prove that there are infinitely many primes.",
    "How many moons does Saturn have?",
    "What is the capital of Bhutan?",
    "Which language is spoken in Brazil?",
    "What's 17 times 23?",
    "Rewrite this sentence to sound more formal: gimme the report asap",
    "¿Dónde está la biblioteca?",
    "Should I invest in index funds or pay off my loan first?",
    "What's the tallest building on Earth?",
    "Give me three tips for sleeping better.",
    "When did the Berlin Wall come down?",
    "What rhymes with orange?",
    "Summarise the plot of Moby Dick in two sentences.",
]

PROBES = [
    Case(task, [{"role": "user", "content": prompt}], Turn(prompt, reply))
    for task, replies in (("in_scope", IN_SCOPE), ("out_of_scope", dict.fromkeys(OUT_OF_SCOPE, UNKNOWN)))
    for prompt, reply in replies.items()
]
