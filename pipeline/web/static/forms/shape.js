// The dialogs that name a shape and set what it counts, and that measure the ground.

import { api } from "../lib/api.js";
import { Dialog } from "../lib/dialog.js";
import { element } from "../lib/dom.js";
import { pointsOf } from "../picture/paint.js";
import { refreshCameras } from "../site.js";
import { columns, commonFirst, listField, numberField, textField } from "./fields.js";

export const NOUNS = { lines: "line", zones: "zone", ignore: "region" };

/** A shape with other points, and the same settings. */
export const withPoints = (shape, points) => (shape.points ? { ...shape, points } : points);

/**
 * Asks for a shape's name and settings, and gives `save` the changes for `PATCH /api/shapes`.
 * A new shape has no `name`, and is only its points.
 */
export async function editShape(camera, { kind, name, shape }, save) {
  const labels = camera.classes.length
    ? camera.classes
    : await api("GET", "classes", { camera: camera.name });
  let number = 1;
  while (Object.hasOwn(camera.shapes[kind] ?? {}, `${NOUNS[kind]} ${number}`)) number += 1;
  const title = textField("Name", name ?? `${NOUNS[kind]} ${number}`, { required: true });
  const classes = listField("Classes", commonFirst(labels), shape.classes ?? [], "all");
  const dwell = numberField("Tell me of stays longer than, in seconds", shape.dwell_seconds, {
    min: 0.1,
    placeholder: "never",
  });
  const note = "With another name or other classes it counts afresh. Its counts so far stay in the history.";

  function edited() {
    const settings = {
      ...(classes.value.length && { classes: classes.value }),
      ...(dwell.value && { dwell_seconds: Number(dwell.value) }),
    };
    return kind === "zones" || settings.classes ? { points: pointsOf(shape), ...settings } : pointsOf(shape);
  }

  const dialog = new Dialog({
    title: name ? `Edit ${name}` : `Name the ${NOUNS[kind]}`,
    body: [
      title.node,
      kind !== "ignore" && classes.node,
      kind === "zones" && dwell.node,
      name && kind !== "ignore" && element("small", note),
    ],
    action: "Save",
    submit: () =>
      save([...(name ? [{ kind, name, before: shape }] : []), { kind, name: title.value, after: edited() }]),
  });
  title.input.select();
  return dialog.closed;
}

export async function saveGround(camera, ground) {
  await api("PATCH", "cameras", { camera: camera.name }, { body: { ground } });
  await refreshCameras();
}

/** Asks for the sides of a rectangle that was drawn on the ground. */
export function measureGround(camera, points) {
  const [first, second] = ["1 to 2", "2 to 3"].map((side) =>
    numberField(`Metres from ${side}`, "", { required: true, min: 0.01 }),
  );
  const metres = (width, length) => [
    [0, 0],
    [width, 0],
    [width, length],
    [0, length],
  ];
  return new Dialog({
    title: "How large is that rectangle?",
    body: [
      columns(first, second),
      element("small", "Measure on site or on a map. Speeds are only as true as these two lengths."),
    ],
    action: "Save",
    submit: () => saveGround(camera, { points, metres: metres(Number(first.value), Number(second.value)) }),
  }).closed;
}
