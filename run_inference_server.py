"""Serve a model: `python run_inference_server.py --help`. The same as `tritforge serve`."""

import os
import sys

if __name__ == "__main__":
    codegen = os.path.dirname(os.path.realpath(__file__)) + os.sep + "codegen"  # noqa: PTH120
    if sys.version_info < (3, 10):  # noqa: UP036 (the oldest have no pathlib, and cannot import the package)
        import runpy

        runpy.run_path(codegen + "/tritforge/cli/python_check.py")
    sys.path.insert(0, codegen)
    from tritforge.cli.bootstrap import launch

    sys.exit(launch("serve"))
