import sys

from tritforge.cli.main import main

sys.exit(main())
