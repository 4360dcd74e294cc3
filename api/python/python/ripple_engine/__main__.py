"""The `ripple-run` command, which `python -m ripple_engine` also starts."""

import sys

from . import _native


def main() -> int:
    """Runs the command line, and returns its exit code."""
    # Standard output is for results, such as `--json`, so a Ripple's `print` goes to standard error.
    sys.stdout = sys.stderr
    return _native.main(["ripple-run", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
