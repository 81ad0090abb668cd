// A camera's totals for today, as the tiles and the cards show them.

import { element } from "../lib/dom.js";
import { sum } from "../lib/format.js";
import { conditionOf, site } from "../site.js";

const KINDS = { lines: "line", zones: "zone" };

const own = (object, key) => (object && Object.hasOwn(object, key) ? object[key] : undefined);
const countedToday = (camera) => own(site.totals?.cameras, camera.name) ?? [];
/** Without a history there are only the running totals, and a recording's counts need not be today's. */
const hasOnlyRunningTotals = (camera) => site.totals?.since === null || (camera && !camera.live);

/** The words for the time that a camera's totals cover, or without one, that all cameras' totals do. */
export function totalsPeriod(camera) {
  if (camera && !camera.live) return "In this recording";
  return hasOnlyRunningTotals() ? "Since counting began" : `Today, since midnight ${site.info.time_zone}`;
}

/** A shape's totals in its present form, as pairs of a label and its `in` and `out`. Null until they are known. */
export function totalsOf(camera, kind, name) {
  if (!site.totals) return null;
  if (hasOnlyRunningTotals(camera)) {
    return Object.entries(own(camera[kind], name) ?? {}).map(([label, each]) => [
      label,
      { in: each.entered, ...each },
    ]);
  }
  const found = countedToday(camera).find(
    (each) => each.current && each.kind === KINDS[kind] && each.name === name,
  );
  return Object.entries(found?.labels ?? {});
}

/** What was counted today by shapes that have since been changed or removed. */
export const formerTotals = (camera) =>
  (camera.live ? countedToday(camera) : [])
    .filter(({ current }) => !current)
    .map(({ kind, name, labels }) => ({ kind: `${kind}s`, name, totals: Object.entries(labels) }));

/** Totals over all labels, as in "3 in 1 out" or "12 entered". */
export function figures(kind, totals) {
  const figure = (side, word) => [
    element("b", totals ? sum(totals.map(([, each]) => each[side])).toLocaleString() : "–"),
    ` ${word}\u2002`,
  ];
  return kind === "lines" ? [...figure("in", "in"), ...figure("out", "out")] : figure("in", "entered");
}

/** How many are in a zone now. Nobody knows that while the camera is not live. */
export function occupancy(camera, name) {
  const isKnown = camera.occupancy_known && conditionOf(camera).state !== "not live";
  return [
    element(
      "b",
      isKnown ? sum(Object.values(own(camera.zones, name) ?? {}).map(({ inside }) => inside)) : "?",
    ),
    " inside",
  ];
}
