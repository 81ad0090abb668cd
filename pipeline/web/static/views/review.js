// Looking back: one day's timeline, and its events by camera, kind, shape and class.

import { commonFirst, selectField, textField } from "../forms/fields.js";
import { api, repeat } from "../lib/api.js";
import { button, element, fill } from "../lib/dom.js";
import { addDays, dayOf, isDay, minuteOf, secondOf } from "../lib/format.js";
import { listCameras, namesField, setNames } from "../parts/choosers.js";
import { EventList } from "../parts/event_list.js";
import { EVENT_NAMES, TROUBLE_TYPES } from "../parts/event_text.js";
import { Timeline } from "../parts/timeline.js";
import { shapesOf } from "../picture/paint.js";
import { addressOf, site, today } from "../site.js";

const TIMELINE_MILLISECONDS = 15_000;
const KINDS = [
  ["", "All"],
  ...["line_crossed", "zone_entered", "zone_left", "dwell_exceeded", "track_ended"].map((type) => [
    type,
    EVENT_NAMES[type],
  ]),
  ["outage", "Outages"],
];

/** Selects the events up to a minute after a moment. Tracks' ends are among them, since a track may have no other. */
const around = (milliseconds) => ({
  until: new Date(milliseconds + 60_000).toISOString(),
  type: ["not_watched", ...Object.keys(EVENT_NAMES).filter((type) => type !== "track_started")],
});

/** A link to one track's time gives that as `at`, and the track's `id`. */
export function reviewView(parameters, signal) {
  const day = textField("Day", isDay(parameters.day) ? parameters.day : today(), {
    type: "date",
    onchange: () => isDay(day.value) && change(),
  });
  const [camera, name, label] = [
    ["Camera", "camera"],
    ["Line or zone", "name"],
    ["Class", "label"],
  ].map(([title, key]) => namesField(title, parameters[key], change));
  const kind = selectField("Event", KINDS, parameters.type, change);
  const [narrowed, extent] = [element("div.bar"), element("div.bar")];
  let stored = [];

  const period = () => ({ since: day.value, until: addDays(day.value, 1), camera: camera.value });
  const query = () => ({
    ...period(),
    name: name.value,
    label: label.value,
    type: kind.value === "outage" ? TROUBLE_TYPES : kind.value,
  });
  const narrow = (text) => fill(narrowed, element("p.grow", text), button("Whole day", change));
  const moment = Date.parse(parameters.at);
  const events = new EventList(signal, {
    title: "Events",
    query: { ...query(), ...(moment && around(moment)) },
    isMarked: (event) => event.camera === parameters.camera && String(event.id) === parameters.id,
  });
  const timeline = new Timeline((rowCamera, until) => {
    events.select({ ...query(), camera: rowCamera || camera.value, until });
    narrow(`${rowCamera || "Whole site"}, up to ${minuteOf(until).replace("00:00", "midnight")}`);
  });
  if (moment) {
    timeline.mark(camera.value, moment / 1000);
    narrow(`${camera.value || "Whole site"}, up to a minute after ${secondOf(parameters.at)}`);
  }

  async function showTimeline() {
    const asked = JSON.stringify(period());
    const reply = await api("GET", "history/timeline", { ...period(), every: "15m" }).catch((failure) => ({
      failure,
    }));
    if (asked !== JSON.stringify(period())) return;
    if (reply.failure) timeline.showTrouble(reply.failure.message);
    else timeline.show(reply);
  }

  /** Offers the shapes of the chosen cameras, and the way to their video if it is on other days. */
  function showStored() {
    const isChosen = (each) => !camera.value || each === camera.value;
    const records = stored.filter((each) => isChosen(each.camera));
    const drawn = site.cameras
      .filter((each) => isChosen(each.name))
      .flatMap(shapesOf)
      .filter((shape) => shape.kind !== "ignore");
    setNames(name, [...drawn.map((shape) => shape.name), ...records.flatMap(({ names }) => names)].sort());
    const days = records.flatMap(({ first, last }) => [dayOf(first), dayOf(last)]).sort();
    const nearest = day.value < days[0] ? days[0] : day.value > days.at(-1) ? days.at(-1) : null;
    fill(
      extent,
      nearest && [
        element("p.faint", `The history runs from ${days[0]} to ${days.at(-1)}.`),
        button(`Go to ${nearest}`, () => goTo(nearest)),
      ],
    );
  }

  function change() {
    history.replaceState(
      null,
      "",
      addressOf({
        view: "review",
        day: day.value,
        camera: camera.value,
        type: kind.value,
        name: name.value,
        label: label.value,
      }),
    );
    fill(narrowed);
    timeline.clearChoice();
    events.select(query());
    showTimeline();
    showStored();
  }

  function goTo(wanted) {
    day.input.value = wanted;
    change();
  }

  const step = (mark, text, days) =>
    button(mark, () => goTo(addDays(isDay(day.value) ? day.value : today(), days)), "", {
      "aria-label": text,
    });
  const dayControls = element("div.day", step("‹", "Day before", -1), day.node, step("›", "Day after", 1));
  repeat(TIMELINE_MILLISECONDS, signal, () => isDay(day.value) && showTimeline());
  listCameras(camera).then((records) => {
    stored = records;
    showStored();
  });
  api("GET", "classes").then(
    (labels) => setNames(label, [...site.cameras.flatMap(({ classes }) => classes), ...commonFirst(labels)]),
    () => {},
  );
  const filters = element(
    "div.filters",
    dayControls,
    [camera, kind, name, label].map(({ node }) => node),
  );
  return element(
    "div.page.stack",
    filters,
    extent,
    timeline.node,
    element("div.card", narrowed, events.node),
  );
}
