"""A path that never changes, because queued scripts and running processes of any release start it by name."""

import sys

from walkaway.wiring.runner_main import main

if __name__ == "__main__":
    sys.exit(main())
