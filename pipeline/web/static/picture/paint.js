// Paints a picture with its shapes, objects and labels. Points and boxes come as fractions of the picture.

import { attributesText, kmh, shortId } from "../lib/format.js";
import { LABEL_HEIGHT, Labels } from "./labels.js";

const COLOURS = { lines: "#ffc83c", zones: "#5ac8ff", ignore: "#c3ccda", ground: "#7dfaa0" };
/** In a narrower picture, an object's label is only its ID and attributes. */
const SMALL_PIXELS = 440;
const MAX_VALUE_LENGTH = 24;
const REJECTED = "#e4e8ee";
const REASONS = {
  weak: "low score",
  min_score: "low score",
  min_size: "too small",
  cut_off: "too small",
  max_size: "too large",
  mask: "ignored region",
  class: "other class",
  duplicate: "duplicate",
};

/** A shape's points, whether it is only those or has settings too. */
export const pointsOf = (shape) => shape.points ?? shape;

/** Each of a camera's shapes as its kind, name and points, in the order of painting. */
export const shapesOf = (camera) =>
  ["ignore", "zones", "lines"].flatMap((kind) =>
    Object.entries(camera.shapes[kind] ?? {}).map(([name, shape]) => ({
      kind,
      name,
      points: pointsOf(shape),
    })),
  );

/** Paints a scene over the whole of a canvas. Every part of the scene may be missing. */
export function paint(canvas, { picture, paths = [], shapes = [], objects = [], rejected = [], cursor }) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { lineJoin: "round", lineCap: "round", font: "600 12px system-ui, sans-serif" });
  const place = ([x, y]) => [x * width, y * height];
  const placeBox = (box) => [...place(box), ...place(box.slice(2))];
  const labels = new Labels(
    width,
    height,
    [...objects, ...rejected].map(({ box }) => placeBox(box)),
  );

  if (picture) pen.drawImage(picture, 0, 0, width, height);
  for (const path of paths) stroke(pen, path.map(place), "#ffffff80", 1.5, "#00000030");
  for (const { kind, points } of shapes) paintShape(pen, kind, points.map(place));
  pen.setLineDash([4, 5]);
  for (const { box } of rejected) stroke(pen, outline(placeBox(box)), REJECTED, 1.5);
  pen.setLineDash([]);
  for (const { id, box, trail } of objects) {
    stroke(pen, trail.map(place), colourOf(id), 2);
    stroke(pen, outline(placeBox(box)), colourOf(id), 2);
    stroke(pen, [place(trail.at(-1)), place(trail.at(-1))], colourOf(id), 8, "#11151c"); // The point that counts.
  }

  // Labels come last, so that nothing is painted over them. Those of shapes choose their places first.
  for (const { kind, name, points } of shapes) labelShape(pen, labels, kind, name, points.map(place));
  for (const { id, label, box, speed, attributes } of objects) {
    const named = id ? `${label} ${shortId(id)}` : label;
    const [number, known] = [id && String(shortId(id)), attributesText(attributes, MAX_VALUE_LENGTH)];
    const moving = speed == null ? named : `${named}, ${kmh(speed)}`;
    const brief = known && `${number}, ${known}`;
    const full =
      width < SMALL_PIXELS && id ? [brief] : [known && `${moving}, ${known}`, brief, moving, named];
    const texts = [...new Set([...full, number])];
    tag(pen, labels, texts.filter(Boolean), [placeBox(box)], colourOf(id));
  }
  for (const { label, score, reason, box } of rejected) {
    const why = REASONS[reason] ?? reason;
    tag(pen, labels, [`${label} ${score.toFixed(2)}, ${why}`, why], [placeBox(box)], REJECTED);
  }
  if (cursor) {
    const [x, y] = place(cursor);
    for (const [across, down] of [
      [12, 0],
      [0, 12],
    ])
      stroke(
        pen,
        [
          [x - across, y - down],
          [x + across, y + down],
        ],
        "#fff",
        2,
      );
  }
}

const colourOf = (id) => (id ? `hsl(${(shortId(id) * 137.5) % 360} 85% 68%)` : "#ffffffb0");
const outline = ([left, top, right, bottom]) => [
  [left, top],
  [right, top],
  [right, bottom],
  [left, bottom],
  [left, top],
];
const around = ([x, y], margin) => [x - margin, y - margin, x + margin, y + margin];

/** Joins points with a line that has a dark edge, so that it shows on any background. */
function stroke(pen, points, colour, width, edge = "#00000066") {
  pen.beginPath();
  for (const [index, [x, y]] of points.entries()) pen.lineTo(x + (index ? 0.01 : 0), y); // A line of no length is not drawn.
  for (const [strokeStyle, lineWidth] of [
    [edge, width + 2],
    [colour, width],
  ]) {
    Object.assign(pen, { strokeStyle, lineWidth }).stroke();
  }
}

/** Writes the first of `texts` for which there is room beside one of the boxes. */
function tag(pen, labels, texts, boxes, colour) {
  for (const text of texts.map((each) => shortened(pen, each, 0.6 * labels.width))) {
    const width = pen.measureText(text).width + 8;
    for (const box of boxes) {
      const [left, top] = labels.place(box, width) ?? [];
      if (left === undefined) continue;
      Object.assign(pen, { fillStyle: colour }).beginPath();
      pen.roundRect(left, top, width, LABEL_HEIGHT, 3);
      pen.fill();
      Object.assign(pen, { fillStyle: "#11151c" }).fillText(text, left + 4, top + 13);
      return;
    }
  }
}

function shortened(pen, text, width) {
  const share = width / pen.measureText(text).width;
  const letters = [...text];
  return share >= 1 ? text : `${letters.slice(0, share * letters.length - 1).join("")}…`;
}

function paintShape(pen, kind, points) {
  const colour = COLOURS[kind];
  if (!points.length) return;
  stroke(pen, kind === "lines" ? points : [...points, points[0]], colour, kind === "lines" ? 3 : 2);
  Object.assign(pen, { fillStyle: kind === "ignore" ? "#0d1117aa" : `${colour}26` }).fill();
  if (points.length === 1) stroke(pen, [points[0], points[0]], colour, 10);
  if (kind === "lines" && points.length === 2) {
    const at = besideLine(points);
    stroke(pen, [at(0), at(28), at(19, 7), at(28), at(19, -7)], colour, 3);
  }
}

function labelShape(pen, labels, kind, name, points) {
  const corners = points.map((point) => around(point, 5));
  if (kind === "ground")
    corners.forEach((box, index) => tag(pen, labels, [String(index + 1)], [box], COLOURS[kind]));
  if (name)
    tag(
      pen,
      labels,
      [name],
      corners.toSorted((a, b) => a[1] - b[1]),
      COLOURS[kind],
    );
  if (kind === "lines" && points.length === 2)
    tag(pen, labels, ["in"], [around(besideLine(points)(28), 9)], COLOURS[kind]);
}

/** Gives points by their distance from a line's middle. "In" is to the right of someone who walks along the line. */
function besideLine([[x0, y0], [x1, y1]]) {
  const length = Math.hypot(x1 - x0, y1 - y0) || 1;
  const [alongX, alongY] = [(x1 - x0) / length, (y1 - y0) / length];
  return (inward, along = 0) => [
    (x0 + x1) / 2 - alongY * inward + alongX * along,
    (y0 + y1) / 2 + alongX * inward + alongY * along,
  ];
}
