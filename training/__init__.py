"""The home of detector training. It holds no detectors yet.

Its subcommands will join the command line through the `tracklane.commands` entry point group.
"""
