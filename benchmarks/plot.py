"""Draws the points that compare.py gives it on standard input. Runs in the peers' environment."""

import itertools
import json
import sys

import matplotlib.pyplot as plt

plt.rcParams.update(
    {"svg.fonttype": "none", "svg.hashsalt": "plot", "axes.spines.top": False, "axes.spines.right": False}
)
cases = {
    case: list(points)
    for case, points in itertools.groupby(json.load(sys.stdin), lambda point: point["case"])
}
figure, (panels,) = plt.subplots(
    1, len(cases), figsize=(4.6 * len(cases), 3.4), squeeze=False, layout="constrained"
)
for axes, (case, (ours, *loops, floor)) in zip(panels, cases.items(), strict=True):
    axes.plot(
        [each["rate"] for each in loops],
        [each["hota"] for each in loops],
        "o-",
        color="grey",
        label="The loop",
    )
    axes.plot(ours["rate"], ours["hota"], "o", color="tab:blue", markersize=10, label="Tracklane")
    for each in loops:
        axes.annotate(
            each["who"], (each["rate"], each["hota"]), (7, 2), textcoords="offset points", fontsize=8
        )
    axes.axvline(floor["rate"], color="grey", linestyle=":", label="Decoding alone")
    axes.set(title=case.split()[1], xlabel="Frames a second", ylabel="HOTA", xlim=(0, None))
    axes.margins(y=0.1)
panels[0].legend(loc="lower right", framealpha=1)
figure.savefig(sys.argv[1], metadata={"Date": None, "Creator": None})
