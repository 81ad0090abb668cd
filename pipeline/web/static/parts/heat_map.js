// Where a camera's tracks went, over its present view.

import { api, jpegBlob, sleep } from "../lib/api.js";
import { element } from "../lib/dom.js";
import { paint, shapesOf } from "../picture/paint.js";
import { cameraNamed } from "../site.js";

const PICTURE_TRIES = 8;

/** `query` names the camera and the period. */
export async function heatMap(query, signal) {
  const heat = await api("GET", "history/heat-map", query);
  if (!heat) return element("p.faint", "No paths are stored for this period.");
  const [camera, canvas] = [cameraNamed(query.camera), element("canvas")];
  const frame = element(
    "div.picture",
    element("img", { src: URL.createObjectURL(heat), alt: "Where the tracks went" }),
    canvas,
  );
  if (camera) {
    new ResizeObserver(() => paint(canvas, { shapes: shapesOf(camera) })).observe(canvas);
    addBackdrop(frame, camera, signal);
  }
  return element(
    "div.stack",
    element("div.screen.heat", frame),
    element("small", "The paths of up to 10,000 of the last tracks. Yellow is where most went."),
  );
}

async function addBackdrop(frame, { name, state }, signal) {
  for (let tries = 0; tries < PICTURE_TRIES && state === "online" && !signal.aborted; tries += 1) {
    const reply = await api("GET", "picture", { camera: name, large: true }).catch(() => null);
    if (reply) {
      const image = element("img.backdrop", { src: URL.createObjectURL(jpegBlob(reply.jpeg)), alt: "" });
      image.onload = () => frame.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight);
      return frame.prepend(image);
    }
    await sleep(300); // The decoder makes pictures only once someone has asked.
  }
}
