// The first screen: a tile for each camera, and the site's newest events.

import { editCamera } from "../forms/camera.js";
import { reporting } from "../lib/dialog.js";
import { button, element, fill } from "../lib/dom.js";
import { EventList } from "../parts/event_list.js";
import { figures, occupancy, totalsOf, totalsPeriod } from "../parts/totals.js";
import { Screen } from "../picture/screen.js";
import { addressOf, conditionOf, follow, keepTotals, site } from "../site.js";

export function liveView(_, signal) {
  const tiles = new Map();
  const [grid, summary] = [element("div#grid"), element("p#summary.faint.grow")];
  const add =
    site.info.may_change &&
    button(
      "Add camera",
      reporting(() => editCamera()),
      ".primary",
    );
  const advice = add
    ? "Add one by its RTSP URL, and draw a line to count what crosses."
    : "They appear here once someone adds them.";
  const welcome = element("div.empty", element("h1", "No cameras yet"), element("p", advice));
  const events = new EventList(signal, { title: "Recent events", query: {}, live: true });

  keepTotals(signal);
  follow(signal, () => {
    const names = new Set(site.cameras.map(({ name }) => name));
    for (const [name, tile] of tiles) {
      if (names.has(name)) continue;
      tile.remove();
      tiles.delete(name);
    }
    for (const camera of site.cameras) {
      const tile = tiles.get(camera.name) ?? new Tile(camera.name, signal);
      if (!tiles.has(camera.name)) grid.append(tile.node);
      tiles.set(camera.name, tile);
      tile.show(camera);
    }
    const online = site.cameras.filter((camera) => !conditionOf(camera).cause).length;
    welcome.hidden = names.size > 0;
    fill(
      summary,
      names.size > 0 && [
        `${online} of ${names.size} live. Totals: ${totalsPeriod().replace(/^./, (first) => first.toLowerCase())}. `,
        site.totals?.trouble,
      ],
    );
  });
  return element(
    "div.with-aside",
    element("div.stack", element("div.bar", summary, add), grid, welcome),
    element("aside.feed", events.node),
  );
}

class Tile {
  #removed = new AbortController();
  #state = element("span.state");
  #chips = element("ul.chips");

  constructor(name, signal) {
    this.screen = new Screen(AbortSignal.any([signal, this.#removed.signal]));
    const title = element("div.bar", element("h3.grow.one-line", name), this.#state);
    this.node = element(
      "a.tile.card",
      { href: addressOf({ camera: name }) },
      this.screen.node,
      title,
      this.#chips,
    );
  }

  show(camera) {
    const state = (this.#state.dataset.state = this.screen.show(camera));
    fill(this.#state, state);
    fill(this.#chips, chips(camera));
  }

  remove() {
    this.#removed.abort();
    this.node.remove();
  }
}

/** The counts under a tile: those of its lines and zones, or without any, the objects in view. */
function chips(camera) {
  const shapes = ["lines", "zones"].flatMap((kind) =>
    Object.keys(camera.shapes[kind] ?? {}).map((name) => ({ kind, name })),
  );
  const counted = shapes.map(({ kind, name }) =>
    element(
      `li.${kind}`,
      element("span.shape-name", name),
      "\u2002",
      figures(kind, totalsOf(camera, kind, name)),
      kind === "zones" && occupancy(camera, name),
    ),
  );
  if (counted.length || conditionOf(camera).cause) return counted;
  return Object.entries(camera.in_view).map(([label, count]) =>
    element("li", element("b", count), ` ${label} in view`),
  );
}
