"""Serve a model: `python run_inference_server.py --help`. The same as `tritforge serve`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent / "codegen"))
    from tritforge.cli.bootstrap import launch

    sys.exit(launch("serve"))
