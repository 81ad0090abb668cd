"""Runs the command line of any checkout of Tracklane, so that two releases can be timed in turn."""


def tracklane_command(checkout):
    """Returns the command for a checkout in which `scripts/setup` has been run."""
    checkout = checkout.resolve()
    return ["env", f"PYTHONPATH={checkout}", checkout / ".venv/bin/python", "-P", "-m", "tracklane"]
