"""The chats with pictures that transformers has run on the model of vision_models.py."""

from pathlib import Path

from vision_models import picture

RECORDED = Path(__file__).with_name("transformers_pictures.npz")
LETTER, STEPS = "A", 4  # the answer is this letter, so many times

_WIDE, _TALL = picture(224, 96, 1), picture(96, 160, 2)

# The parts of one message of the user's.
CHATS = {
    "text around": ["Look at this:", _WIDE, "What is it?"],
    "two pictures": ["First", _TALL, "and then", _WIDE, "Which?"],
    "two of one size": [_TALL, picture(96, 160, 3), "Alike?"],  # and no two frames of a video
    "resized": [picture(150, 107, 4), "And this?"],
}
MODELS = {"plain": {"rotated": False}, "rotated": {"rotated": True}}
