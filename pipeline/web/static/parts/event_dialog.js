// The dialog that shows one event's clip and snapshot.

import { apiUrl } from "../lib/api.js";
import { Dialog } from "../lib/dialog.js";
import { button, element } from "../lib/dom.js";
import { dayOf, secondOf } from "../lib/format.js";
import { addressOf, ageOf, site } from "../site.js";
import { describe } from "./event_text.js";

/** The longest that a live event waits for its clip. */
const MAKING_SECONDS = 90;

export const evidenceUrl = (kind, { camera, event_id, time }) =>
  apiUrl(`evidence/${kind}`, { camera, event_id, time });

const isStored = (kind, event) =>
  fetch(evidenceUrl(kind, event), { method: "HEAD" }).then(
    ({ ok }) => ok,
    () => false,
  );

/** Resolves when the dialog closes. */
export async function showEvent(event) {
  const [hasClip, hasSnapshot] = await Promise.all(
    ["clip", "snapshot"].map((kind) => event[kind] || isStored(kind, event)),
  );
  const stage = element("div");
  const download = element("a.button", "Download");

  function show(kind) {
    const src = evidenceUrl(kind, event);
    const name = `${event.camera} ${event.local.slice(0, 19).replaceAll(":", "-")}.${kind === "clip" ? "mp4" : "jpg"}`;
    Object.assign(download, { href: src, download: name });
    stage.replaceChildren(kind === "clip" ? player(src) : markedSnapshot(src, event));
    swap.textContent = kind === "clip" ? "Snapshot" : "Play clip";
    swap.onclick = () => show(kind === "clip" ? "snapshot" : "clip");
  }

  const swap = button("", null, "", { hidden: !(hasClip && hasSnapshot) });
  if (hasClip || hasSnapshot) show(hasSnapshot ? "snapshot" : "clip");
  else stage.append(element("p", whyNone(event)));
  const when = element("p.faint", `${event.camera}, ${dayOf(event.local)} at ${secondOf(event.local)}`);
  const hasEvidence = hasClip || hasSnapshot;
  const { camera, run, id } = event;
  const similar = element(
    "a.button",
    { href: addressOf({ view: "similar", camera, run, id }) },
    "Find similar",
  );
  return new Dialog({
    title: describe(event),
    body: [when, event.attributes && attributeList(event.attributes), stage],
    otherButtons: [similar, ...(hasEvidence ? [swap, download] : [])],
    wide: hasEvidence,
  }).closed;
}

const attributeList = (attributes) =>
  element(
    "dl.attributes",
    Object.entries(attributes).flatMap(([name, { value, score }]) => [
      element("dt", name),
      element("dd", element("bdi", value), element("small", `\u2002score ${score.toFixed(2)}`)),
    ]),
  );

/** The snapshot, with a frame around the event's object. The stored file has none. */
function markedSnapshot(src, { box, size }) {
  const image = element("img", { src, alt: "The snapshot of the event" });
  const [left, top, right, bottom] =
    box && size ? box.map((side, index) => (100 * side) / size[index % 2]) : [];
  const style = `inset: ${top}% ${100 - right}% ${100 - bottom}% ${left}%`;
  const frame = element("div.picture", image, left !== undefined && element("div.mark", { style }));
  image.onload = () => frame.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight);
  return element("div.screen.snapshot", frame);
}

function player(src) {
  const video = element("video", { src, controls: true, autoplay: true, playsinline: true });
  video.muted = true;
  video.onerror = () =>
    video.replaceWith(
      element("p.error", "This browser cannot play the clip. Download it, and open it in a video player."),
    );
  return video;
}

function whyNone(event) {
  const yet = ageOf(event.time) < MAKING_SECONDS ? " yet" : "";
  const advice = site.info.may_change
    ? " A camera stores them only if its settings ask for that, and keeps them while there is room."
    : "";
  return `This event has no snapshot or clip${yet}.${advice}`;
}
