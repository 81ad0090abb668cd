"""Runs the command line of any checkout of Tracklane, so that two releases can be timed in turn."""

import sys


def tracklane_command(checkout):
    """The checkout needs the links that `scripts/setup` makes in its `tracklane` folder."""
    return ["env", f"PYTHONPATH={checkout.resolve()}", sys.executable, "-P", "-m", "tracklane"]
