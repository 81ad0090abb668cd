// Writes numbers and times for people. Times come from the server as the site's clocks show them, in ISO 8601,
// so the browser's own time zone never matters.

import { SHORT_IDS } from "../constants.js"; // The server writes it, so that the page and the pictures agree.

const KMH_PER_METRE_PER_SECOND = 3.6;
const DAY_MILLISECONDS = 86_400_000;

export const shortId = (id) => id % SHORT_IDS;
export const kmh = (speed) => `${Math.round(speed * KMH_PER_METRE_PER_SECOND)} km/h`;
export const percent = (share) =>
  share > 0 && share < 0.01 ? "under 1%" : `${Math.floor(100 * share + 1e-6)}%`;
export const plural = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1).replace(/\.?$/, ".");
/** An object's attributes, as in "helmet: no, type: van". A value is cut to `maxLength` characters. */
export const attributesText = (attributes, maxLength = Infinity) =>
  Object.entries(attributes ?? {})
    .map(
      ([name, { value }]) =>
        `${name}: ${value.length > maxLength ? `${value.slice(0, maxLength - 1)}…` : value}`,
    )
    .join(", ");
export const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

export const dayOf = (local) => local.slice(0, 10);
export const minuteOf = (local) => local.slice(11, 16);
export const secondOf = (local) => local.slice(11, 19);
export const addDays = (day, days) =>
  dayOf(new Date(Date.parse(day) + days * DAY_MILLISECONDS).toISOString());
export const daysBetween = (first, last) => (Date.parse(last) - Date.parse(first)) / DAY_MILLISECONDS;
export const isDay = (text) => /^[12]\d{3}-\d\d-\d\d$/.test(text ?? "") && !Number.isNaN(Date.parse(text));
export const shortDay = (local) =>
  new Date(dayOf(local)).toLocaleDateString([], { day: "numeric", month: "short", timeZone: "UTC" });

export function duration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}
