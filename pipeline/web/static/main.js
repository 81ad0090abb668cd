// The page. It shows the screen that the URL names after its #, and a banner while anything is not live.

import { $, element, fill } from "./lib/dom.js";
import { duration, plural, sentence } from "./lib/format.js";
import { ageOf, conditionOf, connect, follow, frozenSecondsOf, secondsSince, site } from "./site.js";
import { alertsView } from "./views/alerts.js";
import { cameraView } from "./views/camera.js";
import { countsView } from "./views/counts.js";
import { liveView } from "./views/live.js";
import { reviewView } from "./views/review.js";
import { similarView } from "./views/similar.js";

/** A view takes the URL's parameters and a signal that aborts when it is left, and returns its element. */
const VIEWS = new Map(
  Object.entries({ review: reviewView, counts: countsView, alerts: alertsView, similar: similarView }),
);
const MAX_NAMES = 3;
let leave = new AbortController();

function route() {
  const parameters = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const name = VIEWS.has(parameters.view) ? parameters.view : "live";
  const view = VIEWS.get(name) ?? (parameters.camera ? cameraView : liveView);
  leave.abort();
  leave = new AbortController();
  $("dialog")?.close();
  $("#toast").replaceChildren();
  const tab = name === "similar" ? "review" : name;
  for (const link of $("nav").children) link.ariaCurrent = link.dataset.view === tab ? "page" : null;
  $("main").replaceChildren(view(parameters, leave.signal));
  scrollTo(0, 0);
}

/** An age changes every second, which a screen reader must not read out each time. */
const age = (text) => element("span", { "aria-hidden": "true" }, ` ${text}`);

function bannerContent() {
  if (site.lost) {
    return [
      sentence(site.lost),
      site.info && age(`What you see is ${duration(secondsSince(site.heardAt))} old.`),
    ];
  }
  const isDown = (camera) => camera.live && camera.state !== "starting" && conditionOf(camera).cause;
  const down = site.cameras.filter(isDown);
  const lastFrameTime = (camera) => camera.time - frozenSecondsOf(camera);
  if (down.length === 1) {
    const [camera] = down;
    const last =
      camera.frames > 0 && age(`Its last frame was ${duration(ageOf(lastFrameTime(camera)))} ago.`);
    return [`${camera.name} is not live: ${conditionOf(camera).cause}.`, last];
  }
  if (down.length) {
    const causes = new Set(down.map((camera) => conditionOf(camera).cause));
    const names =
      down
        .slice(0, MAX_NAMES)
        .map(({ name }) => name)
        .join(", ") + (down.length > MAX_NAMES ? " and others" : "");
    const newest = Math.max(...down.map(lastFrameTime));
    const last = newest > 0 && age(`Their last frame was ${duration(ageOf(newest))} ago.`);
    return [
      `${plural(down.length, "camera")} are not live: ${causes.size === 1 ? [...causes][0] : names}.`,
      last,
    ];
  }
  return site.info?.troubles.slice(0, 1) ?? [];
}

history.replaceState(null, "", location.pathname + location.hash); // Takes the token out of the URL.
follow(null, () => {
  fill($("#banner"), bannerContent());
  $("#banner").classList.toggle("lost", Boolean(site.lost));
});
await connect();
$("#alerts-link").hidden = !site.info.may_change;
$("#sign-out").hidden = !site.info.has_token;
$("#role").textContent = site.info.may_change ? "" : "View only";
addEventListener("hashchange", () => {
  route();
  $("main").focus({ preventScroll: true });
});
route();
