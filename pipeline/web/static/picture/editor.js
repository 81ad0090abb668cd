// Lets the user draw and reshape lines and polygons on a screen, with a mouse, a finger or the keyboard.

import { button, element, fill, usesTouch } from "../lib/dom.js";
import { sum } from "../lib/format.js";

/** The kinds of shape that have a fixed number of points. */
const POINT_COUNTS = { lines: 2, ground: 4 };
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEY_STEP = 0.02;
const FINE_KEY_STEP = 0.002;
const EDGE_PIXELS = 10;
const TOOLBAR_PIXELS = 160;

const within = (number, low, high) => Math.min(Math.max(number, low), high);
const rounded = (point) => point.map((each) => Math.round(within(each, 0, 1) * 1e4) / 1e4);
const middleOf = (points) => [0, 1].map((axis) => sum(points.map((point) => point[axis])) / points.length);

function drawingHint(kind) {
  const click = usesTouch() ? "Tap" : "Click";
  if (kind === "lines") return `${click} the line's two ends. An object counts when its dot crosses.`;
  if (kind === "ground") return `${click} the four corners of a rectangle on flat ground, going round.`;
  return `${click} its corners, then Done. An object is where its dot is.`;
}

/** One shape that is being drawn or reshaped. `result` gives its points, or null if the user cancels. */
export class Editor {
  #earlier = [];
  #chosen = null;
  #cursor = null;
  #handles = element("div");
  #finished = new AbortController();

  /** It shows its hint and buttons in `bar`. Without `points`, it draws a new shape. */
  constructor(screen, bar, { kind, name, points = [] }) {
    Object.assign(this, { screen, bar, kind, name, points, isNew: !points.length });
    this.result = new Promise((resolve) => (this.resolve = resolve));
    const { signal } = this.#finished;
    addEventListener("keydown", ({ key }) => key === "Escape" && this.finish(null), { signal });
    screen.frame.append(this.#handles);
    if (this.isNew) this.#listenForPoints(signal);
    this.#render();
    (this.isNew ? screen.canvas : this.#handles.firstChild).focus({ preventScroll: true });
  }

  finish(points) {
    this.#finished.abort();
    this.#handles.remove();
    this.screen.canvas.classList.remove("drawing", "tall");
    this.screen.canvas.removeAttribute("tabindex");
    this.screen.overlay.cursor = null;
    this.resolve(points);
  }

  get #isComplete() {
    return this.points.length >= (POINT_COUNTS[this.kind] ?? 3);
  }

  #listenForPoints(signal) {
    const { canvas } = this.screen;
    const isTall = canvas.clientHeight > innerHeight - TOOLBAR_PIXELS; // Then a swipe must scroll, and not draw.
    const on = (type, listener) => canvas.addEventListener(type, listener, { signal });
    canvas.classList.add("drawing", ...(isTall ? ["tall"] : []));
    Object.assign(canvas, {
      tabIndex: 0,
      ariaLabel: "The picture. Arrow keys move the cross, and Enter places a point.",
    });
    let pressed = null;
    on("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      pressed = this.#pointOf(event);
      // A tap ends in a click on whatever is then under the finger, such as the dialog that the tap opens.
      if (event.pointerType === "touch")
        canvas.addEventListener("touchend", (end) => end.cancelable && end.preventDefault(), { once: true });
    });
    on("pointermove", (event) => {
      const dragged = this.kind === "lines" && pressed && !this.points.length ? [pressed] : this.points;
      this.#sketch(dragged.length ? [...dragged, this.#pointOf(event)] : []);
    });
    on("pointercancel", () => {
      pressed = null;
      this.#sketch(this.points);
    });
    on("pointerup", (event) => {
      if (pressed && this.kind === "lines" && !this.points.length) this.#place(pressed);
      if (pressed) this.#place(this.#pointOf(event));
      pressed = null;
    });
    on("keydown", (event) => this.#steerCursor(event));
  }

  #steerCursor(event) {
    const step = this.#stepOf(event);
    if (!step && event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    const [x, y] = this.#cursor ?? [0.5, 0.5];
    this.screen.overlay.cursor = this.#cursor = step ? rounded([x + step[0], y + step[1]]) : [x, y];
    if (step) this.#sketch([...this.points, this.#cursor]);
    else this.#place(this.#cursor);
  }

  #stepOf({ key, shiftKey }) {
    return ARROWS[key]?.map((sign) => sign * (shiftKey ? FINE_KEY_STEP : KEY_STEP));
  }

  /** Where a pointer is. Near an edge it snaps to that, because an object that the edge cuts off stands there. */
  #pointOf({ clientX, clientY }) {
    const { left, top, width, height } = this.screen.canvas.getBoundingClientRect();
    const fraction = (pixels, whole) =>
      pixels < EDGE_PIXELS ? 0 : pixels > whole - EDGE_PIXELS ? 1 : pixels / whole;
    return rounded([fraction(clientX - left, width), fraction(clientY - top, height)]);
  }

  /** Adds a point. One on a polygon's first or last point closes it. */
  #place(point) {
    const { clientWidth, clientHeight } = this.screen.canvas;
    const reach = usesTouch() ? 18 : 10;
    const isNear = (other) =>
      other && Math.hypot((point[0] - other[0]) * clientWidth, (point[1] - other[1]) * clientHeight) < reach;
    const isRepeat = isNear(this.points[0]) || isNear(this.points.at(-1));
    if (!isRepeat) this.#change([...this.points, point]);
    if (this.#isComplete && (isRepeat || this.kind in POINT_COUNTS)) this.finish(this.points);
  }

  #change(points) {
    this.#earlier.push(this.points);
    this.points = points;
    this.#render();
  }

  #undo() {
    [this.points, this.#chosen] = [this.#earlier.pop(), null];
    this.#render();
  }

  #sketch(points) {
    this.screen.overlay.sketch = { kind: this.kind, name: this.name, points };
    this.screen.paint();
  }

  #render() {
    const isPolygon = !(this.kind in POINT_COUNTS);
    const hint = this.isNew
      ? drawingHint(this.kind)
      : `Drag a point, or the middle to move it all.${isPolygon ? " A + adds a corner." : ""}`;
    const removeCorner = () => {
      const points = this.points.toSpliced(this.#chosen, 1);
      this.#chosen = null;
      this.#change(points);
    };
    fill(
      this.bar,
      element("p#hint", { role: "status" }, hint),
      button("Undo", () => this.#undo(), "", { disabled: !this.#earlier.length }),
      isPolygon &&
        !this.isNew &&
        button("Remove corner", removeCorner, "", {
          disabled: this.#chosen === null || this.points.length < 4,
        }),
      button("Cancel", () => this.finish(null)),
      (isPolygon || !this.isNew) &&
        button("Done", () => this.finish(this.points), ".primary", { disabled: !this.#isComplete }),
    );
    if (!this.isNew) fill(this.#handles, this.#makeHandles(isPolygon));
    this.#sketch(this.points);
  }

  #makeHandles(isPolygon) {
    const { points } = this;
    const corners = points.map((point, index) => {
      const moved = (from, [across, down]) =>
        from.with(index, rounded([from[index][0] + across, from[index][1] + down]));
      const handle = this.#handle(
        `Point ${index + 1}`,
        point,
        index === this.#chosen ? ".chosen" : "",
        "",
        moved,
      );
      handle.onfocus = () => {
        this.#chosen = index;
        this.#render();
      };
      return handle;
    });
    const shifted = (from, step) => {
      const [across, down] = step.map((wanted, axis) => {
        const places = from.map((point) => point[axis]);
        return within(wanted, -Math.min(...places), 1 - Math.max(...places));
      });
      return from.map(([x, y]) => rounded([x + across, y + down]));
    };
    const additions = (isPolygon ? points : []).map((point, index) => {
      const middle = rounded(middleOf([point, points[(index + 1) % points.length]]));
      const handle = this.#handle(`Add a corner after point ${index + 1}`, middle, ".minor", "+");
      handle.onclick = () => this.#change(this.points.toSpliced(index + 1, 0, middle));
      return handle;
    });
    return [...corners, this.#handle("Whole shape", middleOf(points), ".minor", "✥", shifted), ...additions];
  }

  /** A button on the picture. If it can be dragged, `moved` gives the points after a step from earlier ones. */
  #handle(label, [x, y], look, mark, moved) {
    const style = `left: ${100 * x}%; top: ${100 * y}%`;
    const handle = button("", null, `.handle${look}`, { "aria-label": label, "data-mark": mark, style });
    if (!moved) return handle;
    handle.onpointerdown = (press) => this.#drag(press, moved);
    handle.onkeydown = (event) => {
      if (!this.#stepOf(event)) return;
      event.preventDefault();
      this.#change(moved(this.points, this.#stepOf(event)));
    };
    return handle;
  }

  #drag(press, moved) {
    const [handle, from, released] = [press.currentTarget, this.points, new AbortController()];
    const { clientWidth, clientHeight } = this.screen.canvas;
    const on = (type, listener) => handle.addEventListener(type, listener, { signal: released.signal });
    handle.setPointerCapture(press.pointerId);
    handle.focus({ preventScroll: true });
    on("pointermove", ({ clientX, clientY }) => {
      if (this.points === from) this.#earlier.push(from);
      this.points = moved(from, [
        (clientX - press.clientX) / clientWidth,
        (clientY - press.clientY) / clientHeight,
      ]);
      this.#render();
    });
    on("lostpointercapture", () => released.abort());
  }
}
