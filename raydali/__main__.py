"""`python -m raydali`."""

import sys

from raydali.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
