// The tracks that look most like one object, from any camera and day.

import { selectField } from "../forms/fields.js";
import { api, apiUrl, showingInOrder } from "../lib/api.js";
import { button, element, fill } from "../lib/dom.js";
import { attributesText, dayOf, plural, secondOf, shortId } from "../lib/format.js";
import { listCameras, namesField } from "../parts/choosers.js";
import { addressOf } from "../site.js";

const COUNT = 48;
const PERIODS = [
  ["", "Any time"],
  ["today", "Today"],
  ["7d", "The last 7 days"],
  ["30d", "The last 30 days"],
];

export function similarView(parameters) {
  const { camera, run, id } = parameters;
  const track = { camera, run, id };
  const on = namesField("Camera", parameters.on, search);
  const since = selectField("When", PERIODS, parameters.since, search);
  const [wanted, results] = [element("div.wanted"), element("div#similar.stack")];

  const show = showingInOrder(({ reply, failure }) => {
    if (failure) {
      const again = element("div.bar", button("Try again", search));
      return results.replaceChildren(element("p.note", { role: "alert" }, failure.message), again);
    }
    fill(wanted, reply.crop && crop(track, "The object that is looked for"));
    const summary = `${plural(reply.searched, "track")} compared. The most alike come first.`;
    results.replaceChildren(
      element("p.faint", { role: "status" }, summary),
      ...reply.notes.map((note) => element("p.note", note)),
      element("ol.candidates", reply.matches.map(candidate)),
    );
  });

  function search() {
    const query = { ...track, on: on.value, since: since.value };
    history.replaceState(null, "", addressOf({ view: "similar", ...query }));
    results.replaceChildren(element("p.faint", "Searching…"));
    show(api("GET", "history/similar", { ...query, count: COUNT }));
  }

  listCameras(on);
  search();
  const heading = element(
    "div",
    element("h1", `Similar to object ${shortId(id)} on ${camera}`),
    element(
      "p.faint",
      "These are candidates, ranked by looks alone. None is known to be the same person or thing.",
    ),
  );
  return element(
    "div.page.stack",
    element("div.looked-for", wanted, heading),
    element("div.filters", on.node, since.node),
    results,
  );
}

const crop = ({ camera, run, id }, alt) =>
  element("img", { src: apiUrl("history/crop", { camera, run, id }), alt, loading: "lazy" });

function candidate(match) {
  const { camera, id, local, attributes } = match;
  const link = element(
    "a.card",
    { href: addressOf({ view: "review", day: dayOf(local), camera, at: local, id }) },
    element("div.crop", match.crop ? crop(match, "") : element("small", "No picture")),
    element("h3.one-line", `${match.label} ${shortId(id)}`),
    attributes && element("small.attributes.one-line", attributesText(attributes)),
    element("p.one-line", camera),
    element("time.faint", `${dayOf(local)} ${secondOf(local)}`),
    element("small", `likeness ${match.score.toFixed(2)}`),
  );
  return element("li", link);
}
