// One camera's live picture with its results. It asks for pictures only while it can be seen.

import { api, jpegBlob, repeat, sleep } from "../lib/api.js";
import { element, fill } from "../lib/dom.js";
import { duration, sentence } from "../lib/format.js";
import { ageOf, conditionOf, frozenSecondsOf, secondsSince } from "../site.js";
import { paint, shapesOf } from "./paint.js";

const TRAIL_SECONDS = 3;
const STALE_SECONDS = 3.5;
const STALE_FRAMES = 3;

/** A camera's picture, which is grey, with the cause and its age, whenever it is not live. */
export class Screen {
  /** What is painted besides the camera's own results: `paths`, `rejected`, a `sketch` and a `cursor`. */
  overlay = {};
  camera = null;
  #picture = null;
  #pictureAt = -Infinity;
  #frame = -1;
  #objects = [];
  #visibleSince = null;
  #isFetching = false;
  #notice = element("div.notice");

  /** A `large` screen fetches larger previews, more often. It stops when `signal` aborts. */
  constructor(signal, large = false) {
    Object.assign(this, { signal, large, canvas: element("canvas") });
    this.frame = element("div.picture", this.canvas);
    this.node = element("div.screen.stale", this.frame, this.#notice);
    const observers = [
      new IntersectionObserver((entries) => this.#setVisible(entries.at(-1).isIntersecting)),
      new ResizeObserver(() => this.paint()),
    ];
    for (const observer of observers) observer.observe(this.frame);
    signal.addEventListener("abort", () => observers.forEach((observer) => observer.disconnect()));
  }

  get hasPicture() {
    return this.#picture !== null;
  }

  /** Takes the camera as `GET /api/cameras` describes it. Returns its state in a word. */
  show(camera) {
    const hasChanged = JSON.stringify(camera.shapes) !== JSON.stringify(this.camera?.shapes);
    this.camera = camera;
    if (hasChanged) this.paint();
    return this.#showCondition();
  }

  paint() {
    if (!this.camera || this.#visibleSince === null) return;
    const { sketch, paths, rejected, cursor } = this.overlay;
    const others = shapesOf(this.camera).filter(
      ({ kind, name }) => kind !== sketch?.kind || name !== sketch.name,
    );
    const shapes = this.#picture ? [...others, ...(sketch ? [sketch] : [])] : [];
    paint(this.canvas, { picture: this.#picture, objects: this.#objects, shapes, paths, rejected, cursor });
  }

  #showCondition() {
    const { camera } = this;
    let { state, cause } = conditionOf(camera);
    const patience = Math.max(STALE_SECONDS, STALE_FRAMES * camera.frame_seconds);
    const isOld = secondsSince(this.#pictureAt) > patience;
    // Just after it has come into view, a picture is old without anything being wrong.
    if (!cause && isOld && this.#visibleSince !== null && secondsSince(this.#visibleSince) > patience) {
      [state, cause] = ["not live", "no picture is arriving"];
    }
    const age = this.#picture
      ? `This picture is ${duration(secondsSince(this.#pictureAt) + frozenSecondsOf(camera))} old.`
      : camera.live && camera.frames > 0 && `Its last frame was ${duration(ageOf(camera.time))} ago.`;
    const waiting = !this.#picture && "Waiting for a picture…";
    fill(this.#notice, cause ? [element("b", sentence(cause)), age && element("span", age)] : waiting);
    this.node.classList.toggle("stale", Boolean(cause) || isOld);
    return state;
  }

  #setVisible(isVisible) {
    this.#visibleSince = isVisible ? performance.now() : null;
    this.paint();
    if (!isVisible || this.#isFetching) return;
    this.#isFetching = true;
    let lastTry = performance.now();
    repeat(this.large ? 100 : 200, this.signal, async () => {
      if (this.#visibleSince === null) return;
      if (secondsSince(lastTry) > STALE_SECONDS) this.#visibleSince = performance.now(); // The tab was hidden.
      if (["online", "degraded"].includes(this.camera?.state)) await this.#fetch().catch(() => sleep(1000));
      lastTry = performance.now();
    });
  }

  async #fetch() {
    const reply = await api("GET", "picture", {
      camera: this.camera.name,
      unless: this.#frame,
      large: this.large || null,
    });
    if (!reply) return;
    const picture = await createImageBitmap(jpegBlob(reply.jpeg));
    this.#picture?.close();
    [this.#picture, this.#pictureAt, this.#frame] = [picture, performance.now(), reply.message.frame];
    this.#objects = this.#withTrails(reply.message);
    this.frame.style.setProperty("--aspect", picture.width / picture.height); // Unlike its source, it has square pixels.
    this.canvas.dataset.frame = this.#frame;
    this.#showCondition();
    this.paint();
  }

  /** A message's objects with their boxes as fractions, each with the last places of the point that counts. */
  #withTrails({ objects, pts, width, height }) {
    const earlier = new Map(this.#objects.map(({ id, trail }) => [id, trail]));
    return objects.map((object) => {
      const box = object.box.map((side, index) => side / (index % 2 ? height : width));
      const anchor = [
        (box[0] + box[2]) / 2,
        this.camera.anchor === "centre" ? (box[1] + box[3]) / 2 : box[3],
        pts,
      ];
      const trail = ((object.id && earlier.get(object.id)) || []).filter(
        (step) => pts - step[2] < TRAIL_SECONDS,
      );
      return { ...object, box, trail: [...trail, anchor] };
    });
  }
}
