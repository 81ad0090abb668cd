// Lets the user draw lines and polygons on a camera's picture, with a mouse or a finger.

import { $, api, ask } from "./common.js";

const NOUNS = { lines: "line", zones: "zone", ignore: "region" };
const POLYGON_HINT = "Click its corners, then the first one again. An object is where its feet are. Esc cancels.";
const HINTS = {
  lines: "Drag across the ground that objects pass over. The arrow shows which way is in. Esc cancels.",
  zones: POLYGON_HINT,
  ignore: POLYGON_HINT,
};
const NEAR_PIXELS = 10;

/** The drawing tools of one screen. It calls `changed` once a new shape is saved. */
export class Drawing {
  #kind = null;
  #points = [];

  constructor(screen, changed) {
    Object.assign(this, { screen, changed, buttons: document.querySelectorAll(".tools button") });
    for (const button of this.buttons) {
      button.onclick = () => this.choose(button.dataset.kind === this.#kind ? null : button.dataset.kind);
    }
    const { canvas } = screen;
    canvas.onpointerdown = (event) => {
      if (this.#kind) this.#press(event);
    };
    canvas.onpointermove = (event) => {
      if (this.#points.length) this.#sketch([...this.#points, this.#pointOf(event)]);
    };
    canvas.onpointerup = (event) => {
      if (this.#kind === "lines" && this.#points.length) this.#press(event);
    };
    addEventListener("keydown", (event) => {
      if (event.key === "Escape") this.choose(null);
      if (event.key === "Enter" && this.#points.length > 2) {
        event.preventDefault();
        this.#finish();
      }
    });
  }

  /** Picks the tool: "lines", "zones", "ignore", or null for none. A half-drawn shape is dropped. */
  choose(kind) {
    this.#kind = kind;
    this.#points = [];
    for (const button of this.buttons) button.ariaPressed = button.dataset.kind === kind;
    this.screen.canvas.classList.toggle("drawing", Boolean(kind));
    $("#hint").textContent = HINTS[kind] ?? "\u00a0";
    this.#sketch([]);
  }

  /** Where a pointer event is, as fractions of the picture's width and height. */
  #pointOf({ offsetX, offsetY }) {
    const { left, top, width, height } = this.screen.area;
    // A point near an edge snaps to it, because an object that the edge cuts off has its feet there.
    const fraction = (pixels, whole) =>
      pixels < NEAR_PIXELS ? 0 : pixels > whole - NEAR_PIXELS ? 1 : Math.round((pixels / whole) * 1e4) / 1e4;
    return [fraction(offsetX - left, width), fraction(offsetY - top, height)];
  }

  /** Adds a point. A line ends at its second point, and a polygon at a press on its first or last one. */
  #press(event) {
    const point = this.#pointOf(event);
    const { width, height } = this.screen.area;
    const near = (other) =>
      other && Math.hypot((point[0] - other[0]) * width, (point[1] - other[1]) * height) < NEAR_PIXELS;
    const closing = near(this.#points[0]) || near(this.#points.at(-1));
    if (event.type === "pointerdown") this.screen.canvas.setPointerCapture(event.pointerId);
    if (!closing) this.#points.push(point);
    this.#sketch(this.#points);
    if (this.#kind === "lines" ? this.#points.length === 2 : closing && this.#points.length > 2) this.#finish();
  }

  /** Shows the unfinished shape. */
  #sketch(points) {
    this.screen.sketch = this.#kind && { kind: this.#kind, points };
    this.screen.paint();
  }

  /** Asks for the finished shape's name, and saves it. */
  async #finish() {
    const [kind, points, camera] = [this.#kind, this.#points, this.screen.camera];
    const taken = (name) => Object.hasOwn(camera.shapes[kind] ?? {}, name);
    const dialog = $("#name-dialog");
    this.choose(null);
    this.screen.sketch = { kind, points };
    this.screen.paint();
    let number = 1;
    while (taken(`${NOUNS[kind]} ${number}`)) number += 1;
    $("form", dialog).reset();
    $("[name=name]", dialog).value = `${NOUNS[kind]} ${number}`;
    $("#dwell").hidden = kind !== "zones";
    // The press that finished the shape would take the focus back from the dialog.
    await new Promise(requestAnimationFrame);
    const closed = ask(dialog, async ({ name, dwell }) => {
      if (taken(name.trim())) throw new Error("That name is taken.");
      const shape = kind === "zones" ? { points, dwell_seconds: Number(dwell) || null } : points;
      await api("PUT", kind, { camera: camera.name, name: name.trim() }, shape);
      await this.changed();
    });
    $("[name=name]", dialog).select();
    await closed;
    this.#sketch(this.#points);
  }
}
