// The lists from which one camera, shape or class is chosen to look back at.

import { selectField } from "../forms/fields.js";
import { api } from "../lib/api.js";
import { element } from "../lib/dom.js";
import { site } from "../site.js";

/** Gives a list of choices other names, and keeps what is chosen. */
export function setNames({ input }, names, text = (name) => name) {
  const chosen = input.value;
  const all = [...new Set([...names, chosen])].filter(Boolean);
  input.replaceChildren(
    input.firstChild,
    ...all.map((name) => element("option", { value: name, selected: name === chosen }, text(name))),
  );
}

/** A list of names to choose one from, or all. */
export const namesField = (label, chosen, onchange) =>
  selectField(label, [["", "All"], ...(chosen ? [[chosen, chosen]] : [])], chosen, onchange);

/** Fills a list with the site's cameras, and those that only the history has. Returns `GET /api/history`. */
export async function listCameras(field) {
  const present = new Set(site.cameras.map(({ name }) => name));
  const text = (name) => (present.has(name) ? name : `${name} (removed)`);
  setNames(field, present, text);
  const stored = await api("GET", "history").catch(() => []);
  setNames(field, [...present, ...stored.map(({ camera }) => camera)], text);
  return stored;
}
