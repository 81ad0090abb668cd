// Finds places for labels where they hide no object and no other label. Boxes are [left, top, right, bottom].

export const LABEL_HEIGHT = 17;

const overlaps = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];

/** The places of one picture's labels. */
export class Labels {
  #taken;

  constructor(width, height, objects) {
    Object.assign(this, { width, height });
    this.#taken = [...objects];
  }

  /** Takes and returns a free box of this width that touches `box`, or returns null if there is none. */
  place([left, top, right, bottom], width) {
    const corners = [
      [left, top - LABEL_HEIGHT],
      [right - width, top - LABEL_HEIGHT],
      [left, bottom],
      [right - width, bottom],
      [right, top],
      [left - width, top],
      [right, bottom - LABEL_HEIGHT],
      [left - width, bottom - LABEL_HEIGHT],
    ];
    for (const corner of corners) {
      const x = Math.max(0, Math.min(corner[0], this.width - width));
      const y = Math.max(0, Math.min(corner[1], this.height - LABEL_HEIGHT));
      const box = [x, y, x + width, y + LABEL_HEIGHT];
      if (this.#taken.some((other) => overlaps(box, other))) continue;
      this.#taken.push(box);
      return box;
    }
    return null;
  }
}
