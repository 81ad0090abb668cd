// A list of events, newest first, whose rows do not move while someone reads them.

import { api, repeat } from "../lib/api.js";
import { reporting } from "../lib/dialog.js";
import { button, element, fill } from "../lib/dom.js";
import { attributesText, dayOf, secondOf, shortDay } from "../lib/format.js";
import { secondsSince, today } from "../site.js";
import { evidenceUrl, showEvent } from "./event_dialog.js";
import { TROUBLE_TYPES, describe } from "./event_text.js";

const PAGE_ROWS = 40;
const READING_SECONDS = 15;
const HEADER_PIXELS = 52;

/** The gaps in one run share an ID. */
const keyOf = ({ camera, event_id: id, type, time }) =>
  `${type === "not_watched" ? time : ""} ${id} ${camera}`;

/**
 * The events that a query of `GET /api/history/events` selects. New ones wait behind a button.
 * A `live` list lets them in by itself while nobody seems to be reading it, and has no older pages.
 */
export class EventList {
  #query = {};
  #shown = null;
  #newest = null;
  #older = null;
  #touchedAt = -Infinity;
  #isOpen = false;
  #rows = element("ol");
  #status = element("p.faint");
  #trouble = element("p.note");
  #newButton = button("", () => this.#showNewest(), ".primary", { hidden: true });
  #olderButton = button(
    "Show older",
    reporting(() => this.#showOlder()),
    "",
    { hidden: true },
  );

  /**
   * With `ofOneCamera`, rows leave out the camera's name, and the events of a removed one of that name.
   * The events for which `isMarked` holds stand out.
   */
  constructor(signal, { title, query, live = false, ofOneCamera = false, isMarked = () => false }) {
    Object.assign(this, { live, ofOneCamera, isMarked });
    const header = element("div.bar", element("h2.grow", title), this.#newButton);
    this.node = element("section.events", header, this.#rows, this.#status, this.#olderButton, this.#trouble);
    this.#rows.onpointerdown = () => (this.#touchedAt = performance.now());
    this.#query = query;
    repeat(live ? 1000 : 3000, signal, () => this.#poll());
  }

  /** Shows other events in place of these. */
  select(query) {
    [this.#query, this.#shown] = [query, null];
    return this.#poll();
  }

  get #isBeingRead() {
    const top = this.#rows.getBoundingClientRect().top;
    const isScrolled = top < HEADER_PIXELS || this.node.parentElement?.scrollTop > 0;
    const isPointedAt = matchMedia("(hover: hover)").matches && this.#rows.matches(":hover");
    return (
      this.#isOpen ||
      isScrolled ||
      isPointedAt ||
      this.#rows.matches(":has(:focus-visible)") ||
      secondsSince(this.#touchedAt) < READING_SECONDS
    );
  }

  /** The reader comes back to the same rows, however long they look at one event. */
  async #open(event) {
    if (this.#isOpen) return;
    this.#isOpen = true;
    try {
      await showEvent(event);
    } finally {
      [this.#isOpen, this.#touchedAt] = [false, performance.now()];
    }
  }

  async #fetch(query, before) {
    const page = await api("GET", "history/events", { ...query, before, count: PAGE_ROWS });
    return { ...page, events: page.events.filter(({ removed }) => !(this.ofOneCamera && removed)) };
  }

  async #poll() {
    const query = this.#query;
    const page = await this.#fetch(query).catch((failure) => ({ failure }));
    if (query !== this.#query) return;
    this.#trouble.textContent = page.failure?.message ?? page.trouble;
    if (page.failure) return;
    this.#newest = page;
    if (!this.#shown?.length || (this.live && !this.#isBeingRead)) return this.#showNewest();
    const fresh = new Map(page.events.map((event) => [keyOf(event), event]));
    this.#shown = this.#shown.map((event) => fresh.get(keyOf(event)) ?? event); // Their evidence may have come.
    for (const event of this.#shown) fresh.delete(keyOf(event));
    this.#render(fresh.size);
  }

  #showNewest() {
    [this.#shown, this.#older] = [this.#newest.events, this.#newest.older];
    this.#render(0);
    this.#rows.querySelector(".marked")?.scrollIntoView({ block: "nearest" });
  }

  async #showOlder() {
    const [query, before, count] = [this.#query, this.#older, this.#shown.length];
    const page = await this.#fetch(query, before);
    if (query !== this.#query || before !== this.#older) return;
    [this.#shown, this.#older] = [[...this.#shown, ...page.events], page.older];
    this.#render();
    this.#rows.children[count]?.querySelector("button")?.focus({ preventScroll: true });
  }

  #render(waiting) {
    // A row keeps its element when others come above it, so that its thumbnail is not loaded again.
    const kept = new Map([...this.#rows.children].map((row) => [row.dataset.key, row]));
    const rows = this.#shown.map((event) => {
      const row = kept.get(keyOf(event)) ?? element("li", { "data-key": keyOf(event) });
      fill(row, this.#content(event));
      return row;
    });
    if (rows.length !== kept.size || rows.some((row, index) => row !== this.#rows.children[index]))
      this.#rows.replaceChildren(...rows);
    if (waiting !== undefined) {
      Object.assign(this.#newButton, {
        hidden: !waiting,
        textContent: `${waiting}${waiting === PAGE_ROWS ? "+" : ""} new`,
      });
    }
    this.#status.textContent = rows.length ? "" : this.live ? "None yet." : "No events match.";
    this.#olderButton.hidden = this.live || !this.#older;
  }

  #content(event) {
    const day = this.live && dayOf(event.local) !== today() && element("span", shortDay(event.local));
    const where = !this.ofOneCamera && element("small", event.camera + (event.removed ? " (removed)" : ""));
    const picture =
      event.snapshot && element("img", { src: evidenceUrl("thumbnail", event), alt: "", loading: "lazy" });
    const known = event.attributes && element("small.attributes.one-line", attributesText(event.attributes));
    const parts = [
      element("time", secondOf(event.local), day),
      element("span.what", describe(event), known, where),
    ];
    if (event.id == null)
      return element(TROUBLE_TYPES.includes(event.type) ? "div.event.trouble" : "div.event", parts);
    return button(
      [...parts, element(event.clip ? "span.thumbnail.clip" : "span.thumbnail", picture)],
      () => this.#open(event),
      this.isMarked(event) ? ".event.marked" : ".event",
    );
  }
}
