// A bar chart of one line's or zone's counts, drawn by uPlot. "In" goes up, and "out" goes down.

import { element, table } from "../lib/dom.js";
import { minuteOf, percent, shortDay } from "../lib/format.js";
import { section } from "../forms/fields.js";

const HEIGHT = 200;
const WHOLE_STEPS = [1, 10, 100, 1e3, 1e4, 1e5, 1e6].flatMap((power) => [power, 2 * power, 5 * power]);

const colour = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(name);

/** `intervals` are as `GET /api/history/counts` gives them, and `words` name the two sides. */
export function chart(intervals, words, signal) {
  const node = element("div.chart");
  const [times, inward, outward, coverage] = [0, 1, 2, 3].map((column) =>
    intervals.map((each) => each[column]),
  );
  const isOneDay = times[0].slice(0, 10) === times.at(-1).slice(0, 10);
  const tick = (time) =>
    !minuteOf(time) || (!isOneDay && minuteOf(time) === "00:00") ? shortDay(time) : minuteOf(time);
  const perDay = times.filter((time) => time.startsWith(times[0].slice(0, 10))).length;
  const bars = (label, name) => ({
    label,
    stroke: colour(name),
    fill: colour(name),
    width: 0,
    points: { show: false },
    paths: uPlot.paths.bars({ size: [0.8, 60] }),
    value: (_, count, __, index) =>
      index == null ? "" : count == null ? "no data" : Math.abs(count).toLocaleString(),
  });
  const axis = {
    stroke: colour("--faint"),
    font: "12px system-ui",
    ticks: { show: false },
    grid: { stroke: colour("--edge"), width: 1 },
  };
  const options = {
    width: 300,
    height: HEIGHT,
    cursor: { y: false, points: { show: false }, drag: { x: false } },
    scales: {
      x: { time: false, range: [-0.5, times.length - 0.5] },
      y: { range: (_, low, high) => [Math.min(low ?? 0, 0) * 1.1, Math.max(high ?? 0, 1) * 1.1] },
    },
    series: [
      {
        label: "Time",
        value: (_, index) => (index == null ? "" : `${times[index]}, ${percent(coverage[index])} watched`),
      },
      bars(words[0], "--in"),
      bars(words[1], "--out"),
    ],
    axes: [
      {
        ...axis,
        grid: { show: false },
        size: 30,
        space: 64,
        incrs: isOneDay ? [1, 2, 4, 6, 12, 24] : WHOLE_STEPS.map((days) => days * perDay),
        values: (_, splits) => splits.map((index) => (times[index] ? tick(times[index]) : "")),
      },
      {
        ...axis,
        incrs: WHOLE_STEPS,
        values: (_, splits) => splits.map((count) => Math.abs(count).toLocaleString()),
      },
    ],
    hooks: { drawClear: [(plot) => shadeUnwatched(plot, inward, coverage)] },
  };
  const plot = new uPlot(
    options,
    [times.map((_, index) => index), inward, outward.map((count) => count && -count)],
    node,
  );
  const observer = new ResizeObserver(
    () => node.clientWidth && plot.setSize({ width: node.clientWidth, height: HEIGHT }),
  );
  observer.observe(node);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw(), { signal });
  signal.addEventListener("abort", () => [observer.disconnect(), plot.destroy()]);

  const numbers = section("As a table");
  const rows = () =>
    intervals.map(([time, ...counts]) => [
      time,
      ...counts.slice(0, 2).map((count) => count ?? ""),
      percent(counts[2]),
    ]);
  numbers.ontoggle = () =>
    numbers.lastChild.replaceChildren(table("Counts", ["start", ...words, "watched"], rows(), 1));
  return [node, numbers];
}

/** Shades each interval by how much of it was not watched, so that an outage does not look like a quiet time. */
function shadeUnwatched(plot, inward, coverage) {
  const { ctx: pen, bbox } = plot;
  pen.save();
  pen.fillStyle = colour("--edge")();
  coverage.forEach((share, index) => {
    const [left, right] = [-0.5, 0.5].map((side) => Math.round(plot.valToPos(index + side, "x", true)));
    pen.globalAlpha = 0.8 * (inward[index] == null ? 1 : 1 - share);
    pen.fillRect(left, bbox.top, right - left, bbox.height);
  });
  pen.restore();
}
