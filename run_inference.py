"""Chat with a model: `python run_inference.py --help`. The same as `tritforge run`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent / "codegen"))
    from tritforge.cli.bootstrap import launch

    sys.exit(launch("run"))
