// Builds and updates elements. Users' text only ever becomes a text node, never markup.

const SVG_TAGS = new Set(["svg", "path", "rect"]);

export const $ = (selector, within = document) => within.querySelector(selector);

/** Whether the user points with a finger, so that hints must say "tap". */
export const usesTouch = () => matchMedia("(pointer: coarse)").matches;

/**
 * Makes an element. `selector` is its tag, ID and classes, as in "ul#shapes.stack". A first argument that is a
 * plain object holds its attributes and `on...` handlers. Attributes and children that are null or false are left out.
 */
export function element(selector, ...children) {
  const [head, ...classes] = selector.split(".");
  const [tag, id] = head.split("#");
  const made = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries({ id, class: classes.join(" ") || null, ...attributes })) {
    if (name.startsWith("on")) made[name] = value;
    else if (name === "style")
      made.style.cssText = value; // The page's security policy refuses the attribute.
    else if (isPresent(value)) made.setAttribute(name, value === true ? "" : value);
  }
  made.append(...children.flat().filter(isPresent));
  return made;
}

const isPresent = (value) => value != null && value !== false;

export const button = (text, onclick, look = "", attributes = {}) =>
  element(`button${look}`, { type: "button", onclick, ...attributes }, text);

const keyOf = (node) => node.dataset?.key;

/**
 * Gives `parent` these children by changing those that it has, so that focus, selections and clicks survive. A
 * child with a `data-key` never becomes another, so a button that has the focus goes on acting on the same thing.
 */
export function fill(parent, ...children) {
  const wanted = children
    .flat()
    .filter(isPresent)
    .map((child) => (child instanceof Node ? child : new Text(child)));
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) if (keyOf(old) && !keys.has(keyOf(old))) old.remove();
  wanted.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (keyOf(old) !== keyOf(child)) old.before(child);
    else if (old.nodeName !== child.nodeName) old.replaceWith(child);
    else if (old instanceof Element) update(old, child);
    else if (old.data !== child.data) old.data = child.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(old, wanted) {
  for (const name of old.getAttributeNames()) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const handler of ["onclick", "onkeydown", "onpointerdown", "onfocus"]) old[handler] = wanted[handler];
  fill(old, ...wanted.childNodes);
}

/** Makes a table that scrolls by itself. The columns from `firstNumber` on are aligned as numbers. */
export function table(label, headings, rows, firstNumber) {
  const row = (tag, cells) =>
    element(
      "tr",
      cells.map((cell, at) => element(at < firstNumber ? tag : `${tag}.number`, cell)),
    );
  const content = element(
    "table",
    row("th", headings),
    rows.map((cells) => row("td", cells)),
  );
  return element("div.scrolls", { role: "region", "aria-label": label, tabindex: 0 }, content);
}

/** Makes a key to some colours, from their classes and meanings. */
export const legend = (meanings) =>
  element(
    "p.bar.legend",
    Object.entries(meanings).map(([look, text]) => element("span", element(`i.${look}`), text)),
  );
