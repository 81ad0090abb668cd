// A day's timeline, with a row for the site and one for each camera: counts, watched times and outages.

import { element, fill, legend } from "../lib/dom.js";
import { duration, minuteOf, plural, sum } from "../lib/format.js";

const HEIGHT = 44;
const OUTAGE_HEIGHT = 8;
const TICK_HOURS = 3;

/** Shows replies of `GET /api/history/timeline`. It calls `choose` with a row's camera and an interval's end. */
export class Timeline {
  #rows = element("div.rows");
  #reply = null;
  #chosen = null;

  constructor(choose) {
    this.choose = choose;
    const key = legend({ counted: "counts", watched: "watched", outage: "outage" });
    this.node = element(
      "section#timeline.card.stack",
      element("div.bar", element("h2.grow", "Timeline"), key),
      this.#rows,
    );
  }

  clearChoice() {
    this.#chosen = null;
    if (this.#reply) this.show(this.#reply);
  }

  /** Marks the interval of a camera's row that holds this Unix time. */
  mark(camera, time) {
    this.#chosen = { camera, time };
    if (this.#reply) this.show(this.#reply);
  }

  showTrouble(message) {
    this.#reply = null;
    fill(this.#rows, element("p.note", message));
  }

  show(reply) {
    this.#reply = reply;
    const { cameras, edges } = reply;
    const whole = {
      camera: "",
      counts: edges.slice(1).map((_, index) => sum(cameras.map(({ counts }) => counts[index]))),
      watched: cameras.flatMap(({ watched }) => watched),
      outages: cameras.flatMap(({ outages }) => outages),
    };
    const rows = cameras.length > 1 ? [whole, ...cameras] : cameras;
    fill(
      this.#rows,
      rows.length
        ? [this.#axis(), ...rows.map((row) => this.#track(row))]
        : element("p.faint", "There is no video of this day."),
    );
  }

  #axis() {
    const starts = this.#reply.local_edges.slice(0, -1);
    const ticks = starts.map((start, index) => {
      const [hour, minute] = minuteOf(start).split(":").map(Number);
      return (
        !minute &&
        hour % TICK_HOURS === 0 &&
        element("span", { style: `left: ${(100 * index) / starts.length}%` }, minuteOf(start))
      );
    });
    return element("div.track.axis", { "aria-hidden": "true" }, element("div.ticks", ticks));
  }

  #track({ camera, counts, watched, outages }) {
    const { edges, local_edges: localEdges } = this.#reply;
    const place = (time) => ((counts.length * (time - edges[0])) / (edges.at(-1) - edges[0])).toFixed(3);
    const spans = (look, list, top) =>
      element(`path.${look}`, {
        d: list
          .map(([start, end]) => `M${place(start)} ${top}H${place(end)}V${HEIGHT}H${place(start)}z`)
          .join(""),
      });
    const [peak, floor] = [Math.max(...counts), HEIGHT - OUTAGE_HEIGHT];
    const bars = counts.map((count, index) =>
      count ? `M${index + 0.1} ${floor}v${-Math.max(1, ((floor - 3) * count) / peak)}h.8V${floor}z` : "",
    );
    const at =
      this.#chosen?.camera === camera
        ? Math.max(
            0,
            edges.findLastIndex((edge) => edge <= this.#chosen.time),
          )
        : null;
    const current = at ?? Math.max(0, counts.findLastIndex(Boolean));
    const name = camera || "Whole site";
    const select = (wanted) => {
      const index = Math.min(Math.max(wanted, 0), counts.length - 1);
      this.mark(camera, edges[index]);
      this.choose(camera, localEdges[index + 1]);
    };
    const slider = {
      viewBox: `0 0 ${counts.length} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "slider",
      tabindex: 0,
      "aria-label": `Timeline of ${name}`,
      "aria-valuemin": 0,
      "aria-valuemax": counts.length - 1,
      "aria-valuenow": current,
      "aria-valuetext": `${minuteOf(localEdges[current])}, ${plural(counts[current], "count")}`,
      onclick: ({ currentTarget, clientX }) => {
        const { left, width } = currentTarget.getBoundingClientRect();
        select(Math.floor((counts.length * (clientX - left)) / width));
      },
      onkeydown: (event) => {
        const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -4, PageDown: 4, Enter: 0 }[event.key];
        if (step === undefined) return;
        event.preventDefault();
        select(current + step);
      },
    };
    const lost =
      camera && outages.length ? `, ${duration(sum(outages.map(([start, end]) => end - start)))}` : "";
    const summary = outages.length
      ? element("small.error", plural(outages.length, "outage") + lost)
      : element("small", watched.length || sum(counts) ? plural(sum(counts), "count") : "not watched");
    const mark = at !== null && element("rect.chosen", { x: at, y: 1, width: 1, height: HEIGHT - 2 });
    const drawing = element(
      "svg",
      slider,
      spans("watched", watched, 0),
      spans("outage", outages, floor),
      element("path.counted", { d: bars.join("") }),
      mark,
    );
    return element("div.track", element("div", element("h3.one-line", name), summary), drawing);
  }
}
