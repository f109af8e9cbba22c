"""Records stock llama.cpp's logits for the tiny Maple, which transformers lacks.

Give it a folder that has tritforge-logits, linked to an unpatched build of the pin:

    PYTHONPATH=tests/support python tests/support/reference/make_maple_logits.py FOLDER

The weights are written as F32, so that llama.cpp rounds no activation.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from family_models import maple
from reference.families import COLUMNS, IDS, STOCK_MAPLE
from tritforge.verify.engine import engine_logits

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        file = maple(Path(folder), None).source
        logits = engine_logits(file, IDS, Path(sys.argv[1]), threads=1, log=Path(folder, "log"))
    np.savez_compressed(STOCK_MAPLE, logits=logits[:, COLUMNS])
