// What the page knows of the site: its cameras, today's totals, and how fresh that knowledge is.

import { api, queryString, repeat, showingInOrder } from "./lib/api.js";
import { dayOf } from "./lib/format.js";

const POLL_MILLISECONDS = 1000;
const PATIENCE_MILLISECONDS = 2500;
const FROZEN_SECONDS = 60;
const RATE_SECONDS = 5;

export const site = {
  /** These are the replies of `GET /api/site`, `/api/cameras` and `/api/totals`. */
  info: null,
  cameras: [],
  totals: null,
  /** Why the last request for the cameras failed. Empty if it did not. */
  lost: "",
  heardAt: performance.now(),
};

const listeners = new Set();
let frameCounts = new Map();
let clockOffset = 0;

export const cameraNamed = (name) => site.cameras.find((camera) => camera.name === name);
export const today = () => dayOf(site.info.local);
export const addressOf = (parameters) => `#${queryString(parameters)}`;
/** The seconds since a time from `performance.now`. */
export const secondsSince = (moment) => (performance.now() - moment) / 1000;
/** The seconds since a Unix time on the server's clock. */
export const ageOf = (time) => Math.max(0, (Date.now() + clockOffset) / 1000 - time);

/** Calls `listener` now, after each change and at least once a second, until `signal` aborts. */
export function follow(signal, listener) {
  listeners.add(listener);
  signal?.addEventListener("abort", () => listeners.delete(listener));
  listener();
}

const notify = () => listeners.forEach((listener) => listener());

/** How long a camera has repeated one picture, or 0 while that is too short to call it frozen. */
export const frozenSecondsOf = ({ frozen_seconds: seconds }) => (seconds > FROZEN_SECONDS ? seconds : 0);

/** A camera's state in a word, and the `cause` if what it shows is not live. */
export function conditionOf(camera) {
  const { state, detail, stalled } = camera;
  if (site.lost) return { state: "not live", cause: site.lost };
  if (stalled) return { state: "not live", cause: stalled };
  if (state !== "online" && state !== "degraded") {
    return {
      state,
      cause: detail || { starting: "connecting", ended: "the recording has ended" }[state] || state,
    };
  }
  if (frozenSecondsOf(camera))
    return { state: "not live", cause: "the camera keeps sending one frozen picture" };
  return { state, cause: "" };
}

const showCameras = showingInOrder(({ reply: cameras, failure }) => {
  if (failure) site.lost = failure.message;
  else {
    measureRates(cameras);
    Object.assign(site, { cameras, lost: "", heardAt: performance.now() });
  }
  notify();
});

const showTotals = showingInOrder(({ reply }) => {
  site.totals = reply ?? site.totals;
  notify();
});

/** After a change it waits as long as any request does, or the next change would start from what was before. */
export const refreshCameras = (signal) => showCameras(api("GET", "cameras", {}, { signal }));
export const refreshTotals = () => showTotals(api("GET", "totals"));
export const keepTotals = (signal) => repeat(POLL_MILLISECONDS, signal, refreshTotals);

/** Starts to poll. Resolves once the site and its cameras are known. */
export function connect() {
  repeat(5 * POLL_MILLISECONDS, null, async () => site.info && refreshInfo());
  setInterval(notify, POLL_MILLISECONDS);
  return new Promise((resolve) =>
    repeat(POLL_MILLISECONDS, null, async () => {
      if (!site.info) await refreshInfo();
      if (site.info) await refreshCameras(AbortSignal.timeout(PATIENCE_MILLISECONDS));
      if (!site.lost) resolve();
    }),
  );
}

async function refreshInfo() {
  try {
    site.info = await api("GET", "site");
    clockOffset = Date.parse(site.info.local) + 500 - Date.now(); // It is cut to whole seconds.
  } catch (failure) {
    if (!site.info) site.lost = failure.message;
  }
}

/** Sets each camera's `rate`, in frames a second, from how its frame count has risen lately. */
function measureRates(cameras) {
  const now = performance.now() / 1000;
  const counts = cameras.map((camera) => {
    const { name, frames } = camera;
    const recent = (frameCounts.get(name) ?? []).filter(
      (each) => now - each.at < RATE_SECONDS && each.frames <= frames,
    );
    if (now - recent[0]?.at > 0.5) camera.rate = (frames - recent[0].frames) / (now - recent[0].at);
    return [name, frames ? [...recent, { at: now, frames }] : []];
  });
  frameCounts = new Map(counts);
}
