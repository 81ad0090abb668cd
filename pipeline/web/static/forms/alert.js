// The dialog that adds an alert rule, or changes one.

import { api } from "../lib/api.js";
import { Dialog } from "../lib/dialog.js";
import { button, element } from "../lib/dom.js";
import { EVENT_NAMES } from "../parts/event_text.js";
import { shapesOf } from "../picture/paint.js";
import { site } from "../site.js";
import {
  checkField,
  choicesField,
  columns,
  commonFirst,
  listField,
  section,
  selectField,
  textField,
} from "./fields.js";

const TYPES = [
  "line_crossed",
  "zone_entered",
  "zone_left",
  "dwell_exceeded",
  "camera_offline",
  "camera_online",
];
const DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const DIRECTIONS = [
  ["", "Either"],
  ["in", "In"],
  ["out", "Out"],
];
const NEW_RULE = { when: { type: ["zone_entered"] }, to: [], cooldown: 0 };

const linesOf = (text) => text.split(/\s*\n\s*/).filter(Boolean);
/** A value as a saved rule has it. */
const plainLabel = (label) => label.trim().toLowerCase().replaceAll("_", " ");

/** A destination as the user knows it. Its URL is a secret, which the server never sends. */
export const destinationName = ({ scheme }) =>
  ({ http: "Webhook", https: "Webhook", mqtt: "MQTT", mqtts: "MQTT" })[scheme]?.concat(` (${scheme})`) ??
  scheme;

/** A line for each result of `POST /api/alerts/test`. */
export const testResults = (results) =>
  results.map((each) =>
    element(
      each.trouble ? "p.error" : "p.good",
      `${destinationName(each)}: ${each.trouble ? `not delivered, since ${each.trouble}` : "delivered"}.`,
    ),
  );

/** Opens the dialog for a rule from `GET /api/alerts`, or for a new one. Resolves when it closes. */
export async function editAlert(rule = NEW_RULE) {
  const name = textField("Name", rule.name, { required: true, placeholder: "after hours" });
  const [labels, attributes] = await Promise.all([api("GET", "classes"), api("GET", "attributes")]);
  const when = conditionFields(rule.when, commonFirst(labels), attributes);
  const kept = rule.to.map((each) => checkField(`Keep sending to ${destinationName(each)}`, true));
  const help =
    "One URL on each line: a webhook, an MQTT broker, or a phone or chat in Apprise's form, such as ntfys://TOPIC.";
  const urls = textField(kept.length ? "Also send to" : "Send to", "", {
    tag: "textarea",
    rows: 2,
    required: !kept.length,
    help,
    placeholder: "https://hooks.example/tracklane",
  });
  const cooldown = textField("Least time between alerts", rule.cooldown ? `${rule.cooldown}s` : "", {
    placeholder: "none, or such as 5m",
  });
  const secret = textField("Secret that signs webhooks", rule.secret ? "***" : "");
  const results = element("div", { role: "status" });
  const send = (method, path) => {
    const to = [...kept.flatMap(({ value }, index) => (value ? [index] : [])), ...linesOf(urls.value)];
    const body = {
      when: when.value,
      to,
      cooldown: cooldown.value || 0,
      secret: secret.value === "***" || secret.value || null,
    };
    return api(method, path, { name: name.value }, { body, signal: dialog.signal });
  };

  async function test() {
    results.replaceChildren();
    results.append(...testResults(await send("POST", "alerts/test")));
    results.scrollIntoView({ block: "nearest" });
  }

  const dialog = new Dialog({
    title: rule.name ? `Edit ${rule.name}` : "Add an alert",
    body: [
      !rule.name && name.node,
      ...when.nodes,
      kept.length > 0 &&
        element(
          "div",
          kept.map(({ node }) => node),
        ),
      urls.node,
      section("More", cooldown.node, secret.node),
      results,
    ],
    action: "Save",
    otherButtons: [button("Send test", () => dialog.form.reportValidity() && dialog.attempt(test))],
    submit: () => send(rule.name ? "PUT" : "POST", "alerts"),
  });
  return dialog.closed;
}

/** A field for each attribute: a list to tick where its values are known, and otherwise one to type them in. */
function attributeFields(chosen, known) {
  const [wanted, values] = [chosen, known].map((each) => new Map(Object.entries(each)));
  const fields = [...new Set([...values.keys(), ...wanted.keys()])].map((name) => {
    const [options, ticked] = [values.get(name), wanted.get(name) ?? []];
    if (options) return [name, listField(name, options.map(plainLabel), ticked, "any")];
    const help = "One value on each line.";
    return [name, textField(name, ticked.join("\n"), { tag: "textarea", rows: 2, placeholder: "any", help })];
  });
  return {
    nodes: fields.map(([, { node }]) => node),
    get value() {
      const lists = fields.map(([name, { value }]) => [name, Array.isArray(value) ? value : linesOf(value)]);
      return Object.fromEntries(lists.filter(([, list]) => list.length));
    },
  };
}

function conditionFields(when, labels, knownAttributes) {
  const attributes = attributeFields(when.attributes ?? {}, knownAttributes);
  const typeOptions = [...new Set([...TYPES, ...(when.type ?? [])])].map((type) => [
    type,
    EVENT_NAMES[type] ?? type,
  ]);
  const shapeNames = site.cameras
    .flatMap(shapesOf)
    .filter(({ kind }) => kind !== "ignore")
    .map(({ name }) => name);
  const fields = {
    type: choicesField("When", typeOptions, when.type ?? []),
    camera: listField(
      "Cameras",
      site.cameras.map(({ name }) => name),
      when.camera ?? [],
      "all",
    ),
    name: listField("Lines and zones", shapeNames, when.name ?? [], "all"),
    classes: listField("Classes", labels, when.classes ?? [], "all"),
    days: listField("Days", DAYS, when.days ?? [], "every day"),
    hours: textField(`Hours, in ${when.time_zone ?? site.info.time_zone}`, when.hours?.join(", "), {
      placeholder: "20:00-07:00",
    }),
    direction: selectField("Direction", DIRECTIONS, when.direction?.length === 1 ? when.direction[0] : ""),
  };
  return {
    nodes: [
      ...["type", "camera", "name", "classes"].map((key) => fields[key].node),
      ...attributes.nodes,
      fields.days.node,
      columns(fields.hours, fields.direction),
    ],
    get value() {
      if (when.type && !fields.type.value.length) throw new Error("Tick at least one kind of event.");
      const given = Object.entries(fields)
        .map(([key, field]) => [key, field.value])
        .filter(([, value]) => value.length);
      return { ...Object.fromEntries(given), attributes: attributes.value, time_zone: when.time_zone };
    },
  };
}
