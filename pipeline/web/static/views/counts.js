// The counts of a period: totals for the site, and charts, routes and a heat map for one camera.

import { selectField, textField } from "../forms/fields.js";
import { api, apiUrl } from "../lib/api.js";
import { button, element, legend, table } from "../lib/dom.js";
import { addDays, daysBetween, isDay, percent, sum } from "../lib/format.js";
import { listCameras, namesField } from "../parts/choosers.js";
import { chart } from "../parts/chart.js";
import { heatMap } from "../parts/heat_map.js";
import { addressOf, site, today } from "../site.js";

const LENGTHS = [
  ["15m", "Quarter hour"],
  ["1h", "Hour"],
  ["1d", "Day"],
  ["1w", "Week"],
];
const PRESETS = { Today: 1, "7 days": 7, "30 days": 30 };
const MAX_DAYS = { "15m": 14, "1h": 62, "1d": 1900 };
const WORDS = { line: ["in", "out"], zone: ["entered", "left"] };
/** Routes are worked out from single events, which takes seconds for a busy month. */
const MAX_UNASKED_COUNTS = 100_000;

export function countsView(parameters, signal) {
  const dayField = (label, key) =>
    textField(label, isDay(parameters[key]) ? parameters[key] : today(), { type: "date", onchange: show });
  const [from, to] = [dayField("From", "from"), dayField("To", "to")];
  const camera = namesField(
    "Camera",
    parameters.camera ?? (site.cameras.length === 1 ? site.cameras[0].name : ""),
    show,
  );
  const every = selectField("By", LENGTHS, parameters.every ?? "1h", show);
  const download = element("a.button", { download: "tracklane.csv" }, "Download CSV");
  const results = element("div.stack");
  let replaced = new AbortController();

  async function show() {
    if (!isDay(from.value) || !isDay(to.value)) return;
    const days = daysBetween(from.value, to.value) + 1;
    while (days > MAX_DAYS[every.value]) every.input.selectedIndex += 1; // A chart has room for only so many bars.
    const chosen = { view: "counts", from: from.value, to: to.value, every: every.value };
    history.replaceState(null, "", addressOf({ ...chosen, camera: camera.value }));
    const query = { since: from.value, until: addDays(to.value, 1), camera: camera.value };
    download.href = apiUrl("history/report", { ...query, every: every.value, csv: true });
    replaced.abort();
    replaced = new AbortController();
    const shown = AbortSignal.any([signal, replaced.signal]);
    try {
      if (days < 1) throw new Error("The period ends before it begins.");
      const detail = camera.value
        ? { every: every.value }
        : { every: days > MAX_DAYS["1d"] ? "1w" : "1d", totals_only: true };
      const reply = await api("GET", "history/counts", { ...query, ...detail });
      if (shown.aborted) return;
      const parts = camera.value
        ? cameraParts(reply.shapes, query, shown)
        : [siteTotals(reply.shapes, chosen)];
      results.replaceChildren(
        ...reply.notes.map((note) => element("p.note", note)),
        ...parts.filter(Boolean),
      );
    } catch (failure) {
      if (!shown.aborted) results.replaceChildren(element("p.error", { role: "alert" }, failure.message));
    }
  }

  const presets = Object.entries(PRESETS).map(([text, days]) =>
    button(text, () => {
      [from.input.value, to.input.value, every.input.value] = [
        addDays(today(), 1 - days),
        today(),
        days > 1 ? "1d" : "1h",
      ];
      show();
    }),
  );
  listCameras(camera);
  show();
  const filters = element(
    "div.filters",
    [camera, every, from, to].map(({ node }) => node),
  );
  return element(
    "div.page.stack",
    filters,
    element("div.bar", presets, element("span.grow"), download),
    results,
  );
}

/** A shape's total on one side. It is a lower bound if some counts are no longer kept, and nothing without video. */
function total({ totals, trimmed, coverage }, side) {
  const count = sum(Object.values(totals).map((each) => each[side]));
  return count || coverage ? `${trimmed ? "≥ " : ""}${count.toLocaleString()}` : "";
}

function siteTotals(shapes, chosen) {
  const rows = shapes.map((shape) => [
    element("a.button.plain", { href: addressOf({ ...chosen, camera: shape.camera }) }, shape.camera),
    element(`span.shape-name.${shape.kind}`, shape.name),
    total(shape, "in"),
    total(shape, "out"),
    percent(shape.coverage),
  ]);
  const advice = element(
    "small",
    "Choose a camera for its charts, routes and heat map. For a zone, in and out are entries and exits.",
  );
  return (
    rows.length > 0 &&
    element(
      "section#totals.card.stack",
      element("h2", "Totals"),
      table("Totals", ["camera", "line or zone", "in", "out", "watched"], rows, 2),
      advice,
    )
  );
}

function cameraParts(shapes, query, signal) {
  const charts = shapes.map((shape) => {
    const words = WORDS[shape.kind];
    const figures = ["in", "out"].flatMap((side, index) => [
      element("b", total(shape, side) || "–"),
      ` ${words[index]}\u2002`,
    ]);
    const byLabel = Object.entries(shape.totals)
      .filter(([label]) => label)
      .map(([label, each]) => `${label} ${each.in.toLocaleString()} / ${each.out.toLocaleString()}`);
    const title = element(
      "div.bar",
      element(`h2.grow.shape-name.${shape.kind}`, shape.name),
      element("p.figures", figures, element("span.faint", `${percent(shape.coverage)} watched`)),
    );
    const key = element(
      "div.bar",
      element("small.grow", byLabel.join(" · ")),
      legend({ missing: "not watched" }),
    );
    return element("section.card.stack.counted", title, key, chart(shape.intervals, words, signal));
  });
  const counts = sum(shapes.flatMap(({ totals }) => Object.values(totals).map((each) => each.in + each.out)));
  const hasLines = shapes.some(({ kind }) => kind === "line");
  const heat = card("Heat map", () => heatMap(query, signal));
  return [
    ...charts,
    element("div.halves", heat, hasLines && card("Routes", () => routes(query), counts > MAX_UNASKED_COUNTS)),
  ];
}

/** A card whose content comes later. One that `isSlow` waits to be asked for. */
function card(title, make, isSlow = false) {
  const content = element("div");
  const load = async () => {
    content.replaceChildren(element("p.faint", "Working it out…"));
    content.replaceChildren(await make().catch((failure) => element("p.error", failure.message)));
  };
  if (isSlow) content.append(button(`Work out the ${title.toLowerCase()}`, load));
  else load();
  return element("section.card.stack", element("h2", title), content);
}

async function routes(query) {
  const { text, numbers, rows, notes } = await api("GET", "history/report", { ...query, study: "routes" });
  const [headings, ...cells] = [[...text, ...numbers], ...rows].map((row) => row.slice(2)); // These name the period and the camera.
  return element(
    "div.stack",
    cells.length > 0 && table("Routes", headings, cells, text.length - 2),
    notes.map((note) => element("small", note)),
  );
}
