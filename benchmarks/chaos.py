"""Kills and pauses workers and the database at random, and audits every result. Exits 1 on a violation."""

import argparse
import sys

import numpy as np

from benchmarks.rig import patch_rig
from tests.support.chaos import run_chaos


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2.5, help="between faults, on average")
    arguments = parser.parse_args()
    with patch_rig() as rig:
        audit = run_chaos(*rig, arguments.faults, arguments.seed, arguments.seconds)
    print(", ".join(f"{count} {role} {how}" for (role, how), count in sorted(audit.faults.items())))
    print(f"{audit.frames} frames, {audit.events} events, {audit.recordings} passes of the recording")
    if audit.gaps:
        print(
            f"{len(audit.gaps)} gaps: median {np.median(audit.gaps):.1f} s, longest {max(audit.gaps):.1f} s"
        )
    print("\n".join(audit.violations) or "No violations.")
    sys.exit(bool(audit.violations))


if __name__ == "__main__":
    main()
