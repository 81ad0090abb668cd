// One camera close up, with its drawing tools, totals, health and newest events.

import { editCamera } from "../forms/camera.js";
import { checkField } from "../forms/fields.js";
import { api, repeat } from "../lib/api.js";
import { confirmRemoval, reporting } from "../lib/dialog.js";
import { button, element, fill } from "../lib/dom.js";
import { duration, percent } from "../lib/format.js";
import { EventList } from "../parts/event_list.js";
import { ShapeTools } from "../parts/shape_tools.js";
import { figures, formerTotals, occupancy, totalsOf, totalsPeriod } from "../parts/totals.js";
import { Screen } from "../picture/screen.js";
import { addressOf, cameraNamed, follow, keepTotals, refreshCameras, site } from "../site.js";

const ORIGINS = { file: "a configuration file", "command line": "the command line" };

export function cameraView({ camera: name }, signal) {
  const screen = new Screen(signal, true);
  const tools = site.info.may_change && new ShapeTools(screen, signal);
  const [state, period, shapes, health, upkeep] = [
    "span.state",
    "h2",
    "ul#shapes.stack",
    "dl#health",
    "div.bar",
  ].map((each) => element(each));
  const back = element("a.button.plain", { href: "#", "aria-label": "All cameras" }, "←");
  const link = (text, view) => element("a.button.plain", { href: addressOf({ view, camera: name }) }, text);
  const title = element(
    "div.bar",
    back,
    element("h1.one-line", name),
    element("span.grow", state),
    link("Review", "review"),
    link("Counts", "counts"),
  );
  const events = new EventList(signal, {
    title: "Recent events",
    query: { camera: name },
    live: true,
    ofOneCamera: true,
  });
  const content = element(
    "div.with-aside",
    element("section#close-up.stack", title, tools.node, screen.node, rejectedSwitch(screen, signal)),
    element("aside.stack", period, shapes, element("h2", "Camera"), health, upkeep, events.node),
  );
  const missing = element(
    "div.empty",
    element("h1", `There is no camera named ${name}`),
    element("p", "It may have been removed."),
    element("a.button", { href: "#" }, "All cameras"),
  );

  keepTotals(signal);
  follow(signal, () => {
    const camera = cameraNamed(name);
    [content.hidden, missing.hidden] = [!camera, Boolean(camera)];
    if (!camera) return;
    fill(state, (state.dataset.state = screen.show(camera)));
    if (tools) tools.render();
    fill(period, totalsPeriod(camera));
    fill(shapes, shapeCards(camera, tools));
    fill(health, healthRows(camera));
    fill(upkeep, tools && upkeepButtons(camera));
  });
  return element("div", content, missing);
}

/** A switch that paints what the detector found and the camera's settings then rejected. */
function rejectedSwitch(screen, signal) {
  const count = element("small");
  const { node, input } = checkField("Show rejected detections", false);
  repeat(400, signal, async () => {
    const reply =
      input.checked && (await api("GET", "detections", { camera: screen.camera.name }).catch(() => null));
    screen.overlay.rejected = (input.checked && reply?.detections.filter(({ reason }) => reason)) || [];
    count.textContent =
      input.checked && reply ? `${screen.overlay.rejected.length} rejected, in dashed boxes` : "";
  });
  return element("div.bar", node, count);
}

function shapeCards(camera, tools) {
  const cards = ["lines", "zones", "ignore"].flatMap((kind) =>
    Object.entries(camera.shapes[kind] ?? {}).map(([name, shape]) => {
      const totals = kind === "ignore" ? [] : totalsOf(camera, kind, name);
      const details = [
        kind === "ignore" && "Nothing here is tracked.",
        ...(totals ?? []).map(
          ([label, each]) => `${label} ${each.in}${kind === "lines" ? ` / ${each.out}` : ""}`,
        ),
        shape.classes?.length && `only ${shape.classes.join(", ")}`,
        shape.dwell_seconds && `long stay after ${duration(shape.dwell_seconds)}`,
      ];
      const isDrawn = Object.hasOwn(camera.drawn[kind] ?? {}, name);
      const actions =
        tools &&
        (isDrawn
          ? tools.actions(kind, name)
          : element("small.plain", `It comes from ${ORIGINS[camera.origin]}.`));
      return element(
        `li.card.${kind}`,
        { "data-key": `${kind} ${name}` },
        element("div.shape-name", name),
        kind !== "ignore" &&
          element("div.total", figures(kind, totals), kind === "zones" && occupancy(camera, name)),
        element("small", details.filter(Boolean).join(" · ")),
        element("div.bar", actions),
      );
    }),
  );
  const former = formerTotals(camera).map(({ kind, name, totals }) =>
    element(
      "p.former.faint",
      `Earlier today, ${name} counted `,
      figures(kind, totals),
      "before it was changed or removed.",
    ),
  );
  const advice = tools ? "Draw a line to count what crosses it." : "It has no lines or zones.";
  const notes = [
    !cards.length && element("p.faint", advice),
    ...former,
    site.totals?.trouble && element("p.note", site.totals.trouble),
  ];
  return [...cards, ...notes.filter(Boolean).map((note) => element("li", note))];
}

function healthRows(camera) {
  const rows = {
    Source: camera.source,
    Trouble: camera.state === "degraded" ? camera.detail : null,
    Model: camera.model || "–",
    "Frames a second": site.lost ? "–" : (camera.rate?.toFixed(0) ?? "–"),
    "Frames detected": percent(camera.frames_detected / (camera.frames || 1)),
    "Frames dropped": camera.frames_dropped.toLocaleString(),
    Reconnects: camera.reconnects,
  };
  return Object.entries(rows).flatMap(([title, value]) =>
    value === null ? [] : [element("dt", title), element("dd", value)],
  );
}

function upkeepButtons({ name, origin }) {
  if (origin !== "added")
    return element("p.note", `This camera comes from ${ORIGINS[origin]}. Change or remove it there.`);
  const consequence = "Its lines and zones go too. What it has counted stays in the history.";
  const remove = async () => {
    await api("DELETE", "cameras", { camera: name });
    await refreshCameras();
    location.hash = "";
  };
  return [
    button(
      "Settings",
      reporting(() => editCamera(name)),
    ),
    button("Remove camera", () => confirmRemoval(name, consequence, remove), ".danger"),
  ];
}
