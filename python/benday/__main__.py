"""The `benday` command."""

import sys

from benday._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
