"""Getting a run's encoder ready for its first picture."""

from pathlib import Path

from tritforge.errors import EngineError, from_os_error
from tritforge.host.cpu import available_memory
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.runtime.encoder import ENCODER_BUFFERS, Encoder
from tritforge.runtime.footprint import size_in_words
from tritforge.store.encoders import fetch_encoder


def obtain_encoder(home: Home, encoder: Encoder, reporter: Reporter) -> Path:
    if not encoder.path.is_file():
        from tritforge.pipeline import exclusive  # slow to import

        if encoder.repo:
            size = f" ({size_in_words(encoder.nbytes)})" if encoder.nbytes else ""
            reporter.note(f"Pictures need the model's encoder, {encoder.path.name}{size}.")
        try:
            with exclusive(home, reporter):
                fetch_encoder(encoder, reporter)
        except OSError as error:
            raise from_os_error(error) from error
    return encoder.path


def require_memory_for(encoder: Path) -> None:
    """The engine would be killed for want of it, and every conversation with it."""
    needed, free = encoder.stat().st_size + ENCODER_BUFFERS, available_memory()
    if needed > free:
        raise EngineError(
            f"the encoder of pictures needs {size_in_words(needed)} of memory, and {size_in_words(free)} "
            "is free",
            remedy="close other programs and ask again, or choose a smaller model",
        )
