// Helpers that call the API and build elements. Users' text only ever becomes a text node, never markup.

import { SHORT_IDS } from "./constants.js"; // The server writes it, so that the page and the pictures agree.

export const shortId = (id) => id % SHORT_IDS;

export const $ = (selector, within = document) => within.querySelector(selector);

export const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

/** Calls the HTTP API and returns its JSON, or null if it sends none. Throws the API's error message. */
export async function api(method, path, query = {}, body = undefined) {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, {
    method,
    headers: body ? { "Content-Type": "application/json" } : {},
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(30_000),
  });
  const reply = response.status === 204 ? null : await response.json();
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

/** Makes an element. `selector` is its tag and classes, as in "span.state". */
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children);
  return made;
}

/** Sets the children of `parent`. Unchanged ones stay, so that a selection or a click is not cut short. */
export function fill(parent, children) {
  children.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastChild.remove();
}

/** Shows a dialog until `submit` succeeds with its fields, or it is cancelled. */
export function ask(dialog, submit) {
  const form = $("form", dialog);
  const error = $(".error", form);
  error.textContent = "";
  $("[type=button]", form).onclick = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    $(".primary", form).disabled = true;
    try {
      await submit(Object.fromEntries(new FormData(form)));
      dialog.close();
    } catch (failure) {
      error.textContent = failure.message;
    }
    $(".primary", form).disabled = false;
  };
  dialog.showModal();
  return new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
}

/** Asks whether to remove something, and calls `remove` if the user agrees. */
export function confirmRemoval(name, consequence, remove) {
  const dialog = $("#confirm-dialog");
  $("h2", dialog).textContent = `Remove ${name}?`;
  $(".consequence", dialog).textContent = consequence;
  return ask(dialog, remove);
}
