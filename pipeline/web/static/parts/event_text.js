// Says what an event is, in words.

import { element } from "../lib/dom.js";
import { duration, kmh, shortId } from "../lib/format.js";

export const EVENT_NAMES = {
  line_crossed: "Line crossed",
  zone_entered: "Zone entered",
  zone_left: "Zone left",
  dwell_exceeded: "Long stay",
  track_started: "Object appeared",
  track_ended: "Object gone",
  camera_offline: "Camera offline",
  camera_online: "Camera online",
  camera_degraded: "Camera degraded",
  student_suspended: "Model suspended",
  student_resumed: "Model resumed",
  source_ended: "Recording ended",
};

export const TROUBLE_TYPES = ["not_watched", "camera_offline", "camera_degraded"];

/** An event as a sentence, in pieces of text and elements. */
export function describe({ type, label, id, name, direction, seconds, reason, speed }) {
  const who = `${label} ${shortId(id)}`;
  const shape = (kind) => element(`span.shape-name.${kind}`, name);
  switch (type) {
    case "line_crossed":
      return [`${who} went ${direction} at `, shape("lines"), speed == null ? "" : `, ${kmh(speed)}`];
    case "zone_entered":
      return [`${who} entered `, shape("zones")];
    case "zone_left":
      return [`${who} left `, shape("zones"), ` after ${duration(seconds)}`];
    case "dwell_exceeded":
      return [`${who} has stayed in `, shape("zones"), ` for ${duration(seconds)}`];
    case "track_ended":
      return [`${who} is gone`];
    case "not_watched":
      return [`Not watched for ${duration(seconds)}, so nothing was counted`];
    default:
      return [(EVENT_NAMES[type] ?? type) + (reason ? `: ${reason}` : "")];
  }
}
