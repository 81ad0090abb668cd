// The controls that forms are made of. Each has a `node` to show, and a `value`.

import { element } from "../lib/dom.js";

const COMMON_CLASSES = ["person", "car", "truck", "bus", "bicycle", "motorcycle"];
const MAX_UNSEARCHED = 12;

function labelled(label, input, help) {
  const node = element("label.field", label, input, help && element("small", help));
  return {
    node,
    input,
    get value() {
      return input.value.trim();
    },
  };
}

export function textField(label, value, { help, tag = "input", ...attributes } = {}) {
  const input = element(tag, {
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    "aria-label": label,
    ...attributes,
  });
  input.value = value ?? "";
  return labelled(label, input, help);
}

export const numberField = (label, value, attributes) =>
  textField(label, value, { type: "number", step: "any", ...attributes });

/** `options` are pairs of a value and its text. */
export function selectField(label, options, value, onchange) {
  const choices = options.map(([each, text]) =>
    element("option", { value: each, selected: each === value }, text),
  );
  const input = element("select", { onchange, "aria-label": label }, choices);
  return {
    node: element("label.field", label, input),
    input,
    get value() {
      return input.value;
    },
  };
}

export function checkField(label, checked, onchange) {
  const input = element("input", { type: "checkbox", checked: Boolean(checked), onchange });
  return {
    node: element("label.check", input, element("span", label)),
    input,
    get value() {
      return input.checked;
    },
  };
}

/** A check box for each pair of a value and its text. Its value is the list of those that are ticked. */
export function choicesField(legend, options, chosen) {
  const boxes = options.map(([value, text]) => ({
    value,
    text,
    box: checkField(text, chosen.includes(value)),
  }));
  const list = element(
    "div.choices",
    boxes.map(({ box }) => box.node),
  );
  return {
    node: element("fieldset", legend && element("legend", legend), list),
    boxes,
    get value() {
      return boxes.filter(({ box }) => box.value).map(({ value }) => value);
    },
  };
}

/** A part of a form that can be folded away. */
export const section = (title, ...children) =>
  element("details", element("summary", title), element("div.stack", ...children));

/** A folded list of names to tick. `none` says what ticking none of them means. */
export function listField(label, names, chosen, none) {
  const choices = choicesField(
    null,
    [...new Set([...chosen, ...names])].map((name) => [name, name]),
    chosen,
  );
  const summary = element("span.faint");
  const search = element("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": `Search ${label.toLowerCase()}`,
  });
  search.oninput = () => {
    for (const { text, box } of choices.boxes)
      box.node.hidden = !text.toLowerCase().includes(search.value.trim().toLowerCase());
  };
  const content = choices.boxes.length
    ? choices.node
    : element("p.faint", "There are none to choose from yet.");
  const node = section([`${label}: `, summary], choices.boxes.length > MAX_UNSEARCHED && search, content);
  node.onchange = () => (summary.textContent = choices.value.join(", ") || none);
  node.onchange();
  return {
    node,
    get value() {
      return choices.value;
    },
  };
}

export const commonFirst = (classes) => [
  ...new Set([...COMMON_CLASSES.filter((each) => classes.includes(each)), ...classes]),
];

export const columns = (...fields) =>
  element(
    "div.columns",
    fields.map(({ node }) => node),
  );
