// The alert rules, with how their destinations are doing.

import { destinationName, editAlert, testResults } from "../forms/alert.js";
import { api, repeat, showingInOrder } from "../lib/api.js";
import { Dialog, confirmRemoval, reporting } from "../lib/dialog.js";
import { button, element, fill } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { EVENT_NAMES } from "../parts/event_text.js";

export function alertsView(_, signal) {
  const list = element("div#alerts.stack");

  const show = showingInOrder(({ reply: rules, failure }) => {
    if (failure) return fill(list, element("p.error", failure.message));
    const none = element(
      "div.empty",
      element("h2", "No alerts yet"),
      element("p", "An alert sends an event to a phone, a chat, a webhook or MQTT."),
    );
    fill(list, rules.length ? rules.map((rule) => ruleCard(rule, refresh)) : none);
  });
  const refresh = () => show(api("GET", "alerts"));

  repeat(2000, signal, refresh);
  const add = button(
    "Add alert",
    reporting(() => editAlert().then(refresh)),
    ".primary",
  );
  return element("div.page.stack", element("div.bar", element("h1.grow", "Alerts"), add), list);
}

function ruleCard(rule, refresh) {
  const { name } = rule;
  const action = (text, work, look) =>
    button(text, reporting(work), look, { "aria-label": `${text} ${name}` });
  const remove = () => api("DELETE", "alerts", { name }).then(refresh);
  const actions = [
    action("Test", () => showTest(name)),
    action("Edit", () => editAlert(rule).then(refresh)),
    action(
      "Remove",
      () => confirmRemoval(name, "Any alerts that it has not yet delivered go too.", remove),
      ".danger",
    ),
  ];
  return element(
    "section.card.stack",
    { "data-key": name },
    element("div", element("h2", name), element("p.faint", conditionText(rule))),
    element(
      "ul",
      rule.to.map((each) => element("li", `${destinationName(each)}: `, destinationState(each))),
    ),
    element(
      "div.bar",
      rule.origin === "added"
        ? actions
        : element("small", "It comes from a configuration file. Change it there."),
    ),
  );
}

function destinationState({ trouble, active, delivered }) {
  if (trouble) return element("span.error", trouble);
  return active
    ? element("span.good", `ready, ${delivered.toLocaleString()} delivered since it was started`)
    : element("span.faint", "not started yet");
}

function conditionText({ when, cooldown }) {
  const part = (word, values) => values && `${word} ${values.join(", ")}`;
  const types = when.type?.map((type) => EVENT_NAMES[type] ?? type).join(", ") ?? "Every event";
  const parts = [
    part("by", when.classes),
    ...Object.entries(when.attributes ?? {}).map(([name, values]) => part(`with ${name}:`, values)),
    part("going", when.direction),
    part("at", when.name),
    part("on", when.camera),
    part("during", when.hours),
    part("on", when.days),
  ];
  return [types, ...parts, cooldown && `at most every ${duration(cooldown)}`].filter(Boolean).join(" · ");
}

function showTest(name) {
  const results = element("div", { role: "status" }, element("p.faint", "Sending…"));
  const dialog = new Dialog({ title: `Test of ${name}`, body: results });
  return dialog.attempt(async () =>
    results.replaceChildren(...testResults(await api("POST", "alerts/test", { name }))),
  );
}
