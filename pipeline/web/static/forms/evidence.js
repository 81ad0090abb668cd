// The part of a camera's dialog that chooses its snapshots, clips and blur, and tries them.

import { api } from "../lib/api.js";
import { button, element } from "../lib/dom.js";
import { EVENT_NAMES } from "../parts/event_text.js";
import { checkField, choicesField, columns, listField, numberField, section, textField } from "./fields.js";

const DEFAULT_EVENTS = ["line_crossed", "zone_entered", "dwell_exceeded"];
const DEFAULT_CLIP_SECONDS = 5;

/** `camera` is its name, or null for a new one. `values` gives the settings `evidence` and `main_source`. */
export function evidenceFields(camera, settings, mainSource, labels) {
  const chosen = settings.events ?? DEFAULT_EVENTS;
  const types = [...new Set([...DEFAULT_EVENTS, "zone_left", "track_ended", ...chosen])];
  const snapshot = checkField(
    "Store a snapshot",
    settings.snapshot ?? (settings.events?.length || settings.clip),
  );
  const clip = checkField("Store a clip", settings.clip);
  const [before, after] = ["before", "after"].map((side) =>
    numberField(`Seconds ${side}`, settings.clip?.[side] ?? DEFAULT_CLIP_SECONDS, { min: 0, max: 60 }),
  );
  const events = choicesField(
    "Of these events",
    types.map((type) => [type, EVENT_NAMES[type]]),
    chosen,
  );
  const blur = listField("Blur", labels, settings.blur ?? [], "nothing");
  const main = textField("Larger stream", mainSource, {
    help: "If you give its URL, evidence comes from that.",
  });
  const lengths = columns(before, after);
  clip.input.onchange = () => (lengths.hidden = !clip.value);
  clip.input.onchange();
  return {
    node: section(
      "Snapshots and clips",
      element("div", snapshot.node, clip.node),
      lengths,
      events.node,
      blur.node,
      main.node,
      camera && trial(camera),
    ),
    values: () => ({
      main_source: main.value || null,
      evidence: {
        events: events.value,
        snapshot: snapshot.value,
        clip: clip.value && { before: Number(before.value), after: Number(after.value) },
        blur: blur.value,
      },
    }),
  };
}

/** Buttons that show what an event would get now. */
function trial(camera) {
  const result = element("div", { role: "status" });
  const show = (kind) => async () => {
    result.replaceChildren(element("p.faint", "Cutting it…"));
    try {
      const src = URL.createObjectURL(await api("POST", `evidence/${kind}`, { camera }));
      const sample =
        kind === "clip"
          ? element("video", { src, controls: true, playsinline: true })
          : element("img", { src, alt: "A test snapshot" });
      sample.onload = sample.onloadeddata = () => result.scrollIntoView({ block: "nearest" });
      sample.onerror = () =>
        result.replaceChildren(
          element("p.error", "It was cut, but this browser cannot play the camera's codec."),
        );
      result.replaceChildren(sample);
    } catch (failure) {
      result.replaceChildren(element("p.error", failure.message));
      result.scrollIntoView({ block: "nearest" });
    }
  };
  const buttons = element(
    "div.bar",
    button("Test snapshot", show("snapshot")),
    button("Test clip", show("clip")),
  );
  return element(
    "div.stack",
    buttons,
    element("small", "A test uses the saved settings, and stores nothing."),
    result,
  );
}
