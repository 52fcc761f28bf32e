"""`python -m dg_plugins`, which is equivalent to `dg-reid`."""

import sys

from .cli import main
from .experiments.processes import exit_with_parent

if __name__ == "__main__":
    exit_with_parent()
    sys.exit(main())
