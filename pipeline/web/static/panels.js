// Builds the elements that show a camera's counts, health and events.

import { element, shortId } from "./common.js";

const FIGURES = { lines: ["in", "out"], zones: ["inside", "entered"] };
const MAX_EVENTS = 40;

const totalsOf = (camera, kind, name) => (Object.hasOwn(camera[kind] ?? {}, name) ? camera[kind][name] : {});

/** A shape's totals over all labels, as in "3 in 1 out". Nobody knows who is inside while a camera is offline. */
function figures(camera, kind, totals) {
  return (FIGURES[kind] ?? []).flatMap((figure) => {
    const unknown = figure === "inside" && camera.occupancy_known === false;
    const sum = totals.reduce((sum, each) => sum + each[figure], 0);
    return [element("b", unknown ? "?" : sum.toLocaleString()), ` ${figure}\u2002`];
  });
}

function eachShape(camera, kinds, make) {
  return kinds.flatMap((kind) => Object.keys(camera.shapes[kind] ?? {}).map((name) => make(kind, name)));
}

/** The counts under a tile: those of its lines and zones, or without any, the objects in view. */
export function countChips(camera) {
  const inView = Object.entries(camera.in_view).map(([label, count]) => element("li", element("b", count), ` ${label}`));
  const counted = eachShape(camera, ["lines", "zones"], (kind, name) =>
    element(
      `li.${kind}`,
      element("span.shape-name", name),
      "\u2002",
      ...figures(camera, kind, Object.values(totalsOf(camera, kind, name))),
    ),
  );
  return counted.length ? counted : inView;
}

/** A card for each shape, with its totals. Only a shape that was drawn here can be changed here. */
export function shapeCards(camera) {
  return eachShape(camera, ["lines", "zones", "ignore"], (kind, name) => {
    const totals = totalsOf(camera, kind, name);
    const button = (action) => {
      const made = element("button.quiet", action);
      Object.assign(made.dataset, { action, kind, name });
      return made;
    };
    const drawn = Object.hasOwn(camera.drawn[kind] ?? {}, name);
    const actions = drawn ? (kind === "lines" ? ["Flip", "Remove"] : ["Remove"]) : [];
    const byLabel = Object.entries(totals).map(
      ([label, each]) => `${label} ${FIGURES[kind].map((figure) => each[figure] ?? "?").join(" / ")}`,
    );
    const { classes } = camera.shapes[kind][name];
    if (classes?.length) byLabel.push(`only ${classes.join(", ")}`);
    return element(
      `li.${kind}`,
      element("div.bar", element("span.shape-name", name), ...actions.map(button)),
      element("span.total", ...figures(camera, kind, Object.values(totals))),
      element("small", kind === "ignore" ? "Nothing here is tracked." : byLabel.join(" · ")),
    );
  });
}

export function healthRows(camera) {
  const rows = {
    Source: camera.source,
    Model: camera.model || "–",
    "Frames a second": camera.rate?.toFixed(0) ?? "–",
    "Frames detected": `${Math.round((100 * camera.frames_detected) / (camera.frames || 1))}%`,
    "Frames dropped": camera.frames_dropped.toLocaleString(),
    Reconnects: camera.reconnects,
  };
  return Object.entries(rows).flatMap(([title, value]) => [element("dt", title), element("dd", value)]);
}

/** An event as a sentence, in pieces of text and elements. */
function describe({ type, label, id, name, direction, seconds, reason }) {
  const who = `${label} ${shortId(id)}`;
  const shape = (kind) => element(`span.shape-name.${kind}`, name);
  const stay = `${Math.round(seconds)} s`;
  switch (type) {
    case "line_crossed": return [`${who} went ${direction} at `, shape("lines")];
    case "zone_entered": return [`${who} entered `, shape("zones")];
    case "zone_left": return [`${who} left `, shape("zones"), ` after ${stay}`];
    case "dwell_exceeded": return [`${who} has stayed in `, shape("zones"), ` for ${stay}`];
    case "track_started": return [`${who} appeared`];
    case "track_ended": return [`${who} is gone`];
    default: return [type.replace("_", " ") + (reason ? `: ${reason}` : "")];
  }
}

export function eventRows(events, withTracks, withCamera) {
  return events
    .filter(({ type }) => withTracks || !type.startsWith("track_"))
    .sort((a, b) => b.time - a.time)
    .slice(0, MAX_EVENTS)
    .map((event) =>
      element(
        "li",
        element("time", new Date(event.time * 1000).toLocaleTimeString([], { hourCycle: "h23" })),
        element("span", ...describe(event)),
        ...(withCamera ? [element("small", event.camera)] : []),
      ),
    );
}
