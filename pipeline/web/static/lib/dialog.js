// Dialogs, and the short messages that say how an action went.

import { $, button, element } from "./dom.js";

const TOAST_MILLISECONDS = 8000;
let toastTimer;

/** A modal dialog. Its body scrolls, while its error and its buttons stay in view. */
export class Dialog {
  #controller = new AbortController();
  #error = element("p.error", { role: "alert" });
  #isBusy = false;

  /** `submit` is the work of the main button. The dialog closes after it, unless it fails or returns false. */
  constructor({ title, body, action, submit, otherButtons = [], wide = false }) {
    this.mainButton = action && element("button.primary", action);
    const close = button(action ? "Cancel" : "Close", () => this.close());
    const footer = element("footer", this.#error, element("div.bar", otherButtons, close, this.mainButton));
    this.form = element("form", element("h2#dialog-title", title), element("div.body.stack", body), footer);
    this.form.onsubmit = (event) => {
      event.preventDefault();
      this.attempt(async () => (await submit(this)) === false || this.close());
    };
    this.node = element(wide ? "dialog.wide" : "dialog", { "aria-labelledby": "dialog-title" }, this.form);
    /** Aborts when the dialog closes, and with it any request that was given it. */
    this.signal = this.#controller.signal;
    this.closed = new Promise((resolve) => this.signal.addEventListener("abort", resolve));
    this.node.onclose = () => this.close();
    document.body.append(this.node);
    this.node.showModal();
  }

  close() {
    this.node.close();
    this.node.remove();
    this.#controller.abort();
  }

  /** Runs one piece of work at a time, and shows its error. */
  async attempt(work) {
    if (this.#isBusy) return;
    this.#setBusy(true);
    this.#error.textContent = "";
    try {
      await work();
    } catch (failure) {
      this.#error.textContent = failure.message;
    }
    this.#setBusy(false);
  }

  /** A disabled button would lose the keyboard's focus, so it only looks that way. */
  #setBusy(isBusy) {
    this.#isBusy = this.form.ariaBusy = isBusy;
    if (this.mainButton) this.mainButton.style.opacity = isBusy ? 0.45 : "";
  }
}

/** Asks whether to remove something, and calls `remove` if the user agrees. */
export const confirmRemoval = (name, consequence, remove) =>
  new Dialog({ title: `Remove ${name}?`, body: element("p", consequence), action: "Remove", submit: remove });

/** Shows a message for some seconds, with an optional button. */
export function toast(text, { failed = false, action, onclick } = {}) {
  const node = $("#toast");
  const dismiss = () => node.replaceChildren();
  node.classList.toggle("failed", failed);
  node.replaceChildren(
    element("span", text),
    button(action ?? "OK", () => [dismiss(), onclick?.()]),
  );
  clearTimeout(toastTimer);
  toastTimer = setTimeout(dismiss, TOAST_MILLISECONDS);
}

/** Wraps a button's work, so that the user sees if it fails. */
export const reporting = (work) => async () => {
  try {
    await work();
  } catch (failure) {
    toast(failure.message, { failed: true });
  }
};
