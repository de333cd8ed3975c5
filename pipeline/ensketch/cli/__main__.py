"""`python -m ensketch.cli`, which job scripts use because it needs nothing on the PATH."""

import sys

from ensketch.cli.app import main

if __name__ == "__main__":
    sys.exit(main())
