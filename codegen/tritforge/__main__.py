import tritforge.cli.python_check  # noqa: F401

# isort: split
import sys

from tritforge.cli.main import main

sys.exit(main())
