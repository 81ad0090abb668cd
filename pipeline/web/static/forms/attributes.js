// The part of a camera's dialog that chooses its attributes, and whether its objects can be searched for.

import { button, element } from "../lib/dom.js";
import { checkField, columns, listField, section, textField } from "./fields.js";

/** `values` gives the settings `attributes` and `search`. `settings` has the `defaults` applied. */
export function attributeFields(settings, defaults, labels) {
  const rows = new Set();
  const list = element("div.stack");

  function add(name, attribute) {
    const remove = () => [rows.delete(row), row.node.remove(), addButton.focus()];
    const row = attribute.function ? functionRow(name, attribute) : modelRow(name, attribute, labels, remove);
    rows.add(row);
    list.append(row.node);
    return row;
  }

  function attributes() {
    const entries = [...rows].map((row) => row.entry()).filter(Boolean);
    if (new Map(entries).size < entries.length) throw new Error("Two attributes have the same name.");
    return Object.fromEntries(entries);
  }

  for (const [name, attribute] of Object.entries(settings.attributes ?? {})) add(name, attribute);
  const addButton = button("Add attribute", () => add("", {}).node.querySelector("input").focus());
  const search = checkField("Let objects be found again", settings.search);
  const switchedOn = settings.search || (defaults.search ? null : true); // Either may name an embedder.
  return {
    node: section(
      "Attributes and search",
      element("small", "A classifier says more about each object, such as whether a person wears a helmet."),
      list,
      element("div.bar", addButton),
      element(
        "div",
        search.node,
        element(
          "small",
          "For “Find similar”, the history then keeps how each object looks, people included, and a small picture unless the camera blurs anything.",
        ),
      ),
    ),
    values: () => ({ attributes: attributes(), search: search.value && switchedOn }),
  };
}

function modelRow(firstName, attribute, labels, remove) {
  const name = textField("Attribute", firstName, { placeholder: "helmet" });
  const model = textField("Classifier", attribute.model, { placeholder: "name or folder" });
  const classes = listField("Of", labels, attribute.classes ?? [], "all objects");
  const removal = element("div.bar", button("Remove attribute", remove, ".danger"));
  return {
    node: element("div.card.stack.attribute", columns(name, model), classes.node, removal),
    entry() {
      if (!name.value && !model.value) return null;
      if (!name.value || !model.value) throw new Error("Give each attribute a name and a classifier.");
      return [name.value, { ...attribute, model: model.value, classes: classes.value }];
    },
  };
}

/** It has no button that removes it, since the page could not bring it back. */
function functionRow(name, attribute) {
  const note = element(
    "small",
    `It comes from the Python function ${attribute.function}, which cannot be changed here.`,
  );
  return { node: element("div.card.attribute", element("h3", name), note), entry: () => [name, attribute] };
}
