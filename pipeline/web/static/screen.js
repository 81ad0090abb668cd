// One camera's picture with its results drawn over it. It asks for pictures only while it can be seen.

import { $, api, shortId, sleep } from "./common.js";

const COLOURS = { lines: "#ffc83c", zones: "#5ac8ff", ignore: "#93a0b4" };
const TRAIL_SECONDS = 3;
const FROZEN_SECONDS = 60;
const KMH_PER_METRE_PER_SECOND = 3.6;

/** Paints a camera on the canvas inside `frame`. A `large` screen fetches larger previews, more often. */
export class Screen {
  camera = null;
  /** A shape that is being drawn: its kind and points. */
  sketch = null;
  #picture = null;
  #message = null;
  #trails = new Map();
  #closed = false;
  #visible = false;

  constructor(frame, large) {
    this.frame = frame;
    this.canvas = $("canvas", frame);
    this.observers = [
      new IntersectionObserver((entries) => (this.#visible = entries.at(-1).isIntersecting)),
      new ResizeObserver(() => this.paint()),
    ];
    for (const observer of this.observers) observer.observe(frame);
    this.#follow(large);
  }

  get visible() {
    return this.#visible && !document.hidden;
  }

  /** Sets or updates the camera, as `GET /api/cameras` describes it. */
  show(camera) {
    if (camera.name !== this.camera?.name) this.#picture = this.#message = null;
    this.camera = camera;
    const flowing = ["online", "degraded"].includes(camera.state);
    const frozen = flowing && camera.frozen_seconds > FROZEN_SECONDS;
    const usual = { starting: "connecting…", ended: "the recording has ended" }[camera.state];
    const notice = camera.detail || usual || (frozen ? "the picture is frozen" : "");
    $(".notice", this.frame).textContent = notice.charAt(0).toUpperCase() + notice.slice(1);
    this.frame.classList.toggle("dark", !flowing);
    this.paint();
  }

  close() {
    this.#closed = true;
    for (const observer of this.observers) observer.disconnect();
  }

  /** Where the picture lies on the canvas, in CSS pixels. A preview has square pixels, which its source may not. */
  get area() {
    const { width, height } = this.canvas.getBoundingClientRect();
    const aspect = this.#picture ? this.#picture.width / this.#picture.height : 16 / 9;
    const shown = Math.min(width, height * aspect);
    return { left: (width - shown) / 2, top: (height - shown / aspect) / 2, width: shown, height: shown / aspect };
  }

  /** Keeps fetching previews until the screen is closed. */
  async #follow(large) {
    while (!this.#closed) {
      const pause = sleep(large ? 100 : 200);
      if (this.visible && ["online", "degraded"].includes(this.camera?.state)) {
        await this.#fetch(large).catch(() => sleep(1000));
      }
      await pause;
    }
  }

  async #fetch(large) {
    const camera = this.camera.name;
    const reply = await api("GET", "picture", { camera, unless: this.#message?.frame ?? -1, ...(large && { large }) });
    if (!reply) return;
    const picture = await createImageBitmap(new Blob([Uint8Array.from(atob(reply.jpeg), (c) => c.charCodeAt(0))]));
    if (camera !== this.camera.name) return;
    this.#picture?.close();
    [this.#picture, this.#message] = [picture, reply.message];
    const { objects, pts, width, height, frame } = reply.message;
    const trails = objects.map(({ id, box }) => {
      const earlier = (id && this.#trails.get(id)) || [];
      const step = { pts, at: [(box[0] + box[2]) / 2 / width, box[3] / height] };
      return [id, [...earlier.filter((each) => pts - each.pts < TRAIL_SECONDS), step]];
    });
    this.#trails = new Map(trails.filter(([id]) => id));
    this.canvas.dataset.frame = frame;
    this.paint();
  }

  paint() {
    const { canvas, area } = this;
    if (!this.camera || !area.width) return;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.translate(area.left, area.top);
    Object.assign(pen, { lineJoin: "round", lineCap: "round", font: "600 12px system-ui, sans-serif" });
    const place = ([x, y]) => [x * area.width, y * area.height];
    if (this.#picture) pen.drawImage(this.#picture, 0, 0, area.width, area.height);
    for (const kind of ["ignore", "zones", "lines"]) {
      for (const [name, shape] of Object.entries(this.camera.shapes[kind] ?? {})) {
        paintShape(pen, area, kind, (shape.points ?? shape).map(place), name);
      }
    }
    for (const { id, label, box, speed } of this.#message?.objects ?? []) {
      const { width, height } = this.#message;
      const [left, top] = place([box[0] / width, box[1] / height]);
      const [right, bottom] = place([box[2] / width, box[3] / height]);
      const colour = id ? `hsl(${(shortId(id) * 137.5) % 360} 85% 68%)` : "#ffffff99";
      stroke(pen, (this.#trails.get(id) ?? []).map(({ at }) => place(at)), colour, 2);
      stroke(pen, [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]], colour, 2);
      const pace = speed == null ? "" : `, ${Math.round(speed * KMH_PER_METRE_PER_SECOND)} km/h`;
      tag(pen, area, id ? `${label} ${shortId(id)}${pace}` : label, left - 1, top, colour);
    }
    if (this.sketch) paintShape(pen, area, this.sketch.kind, this.sketch.points.map(place));
  }
}

/** Joins points with a line that has a dark edge, so that it shows on any background. */
function stroke(pen, points, colour, width) {
  pen.beginPath();
  for (const point of points) pen.lineTo(...point);
  for (const [strokeStyle, lineWidth] of [["#00000066", width + 2], [colour, width]]) {
    Object.assign(pen, { strokeStyle, lineWidth }).stroke();
  }
}

/** Draws text on a coloured patch, above and to the right of a point as far as the picture allows. */
function tag(pen, area, text, x, y, colour) {
  const width = Math.min(pen.measureText(text).width, area.width / 2) + 10;
  const [left, top] = [Math.max(0, Math.min(x, area.width - width)), Math.max(0, Math.min(y, area.height) - 18)];
  pen.fillStyle = colour;
  pen.beginPath();
  pen.roundRect(left, top, width, 18, 3);
  pen.fill();
  pen.fillStyle = "#11151c";
  pen.fillText(text, left + 5, top + 13, width - 10);
}

function paintShape(pen, area, kind, points, name) {
  const colour = COLOURS[kind];
  if (!points.length) return;
  stroke(pen, kind === "lines" ? points : [...points, points[0]], colour, kind === "lines" ? 3 : 2);
  pen.fillStyle = kind === "ignore" ? "#0d1117aa" : `${colour}26`;
  pen.fill();
  if (kind === "lines" && points.length === 2) paintArrow(pen, area, points, colour);
  const [x, y] = points.reduce((top, point) => (point[1] < top[1] ? point : top));
  if (name) tag(pen, area, name, x + 4, y - 3, colour);
}

/** Draws a line's "in" arrow: from left to right for someone on its first point who faces its second. */
function paintArrow(pen, area, [[x0, y0], [x1, y1]], colour) {
  const length = Math.hypot(x1 - x0, y1 - y0) || 1;
  const [alongX, alongY] = [(x1 - x0) / length, (y1 - y0) / length];
  const at = (inward, along = 0) => [
    (x0 + x1) / 2 - alongY * inward + alongX * along,
    (y0 + y1) / 2 + alongX * inward + alongY * along,
  ];
  stroke(pen, [at(0), at(28), at(19, 7), at(28), at(19, -7)], colour, 3);
  const [x, y] = at(44);
  tag(pen, area, "in", x - 10, y + 9, colour);
}
