// The tools that draw and change one camera's shapes and ground, with undo.

import { NOUNS, editShape, measureGround, saveGround, withPoints } from "../forms/shape.js";
import { api } from "../lib/api.js";
import { Dialog, confirmRemoval, reporting, toast } from "../lib/dialog.js";
import { button, element, fill } from "../lib/dom.js";
import { Editor } from "../picture/editor.js";
import { pointsOf } from "../picture/paint.js";
import { refreshCameras, refreshTotals } from "../site.js";

const RECENT_PATHS = 150;

/** The bar above a screen, and the actions of the shapes' cards. */
export class ShapeTools {
  #tools = element("div.bar");
  #editingBar = element("div.bar", { inert: true }, element("p#hint", "\u00a0"), button("Cancel"));
  #editor = null;
  #undos = [];

  constructor(screen, signal) {
    this.screen = screen;
    this.node = element("div.toolbars", this.#tools, this.#editingBar);
    signal.addEventListener("abort", () => this.#editor?.finish(null));
  }

  get #camera() {
    return this.screen.camera;
  }

  /** Updates the buttons. Nothing can be drawn before there is a picture to draw on. */
  render() {
    const tool = (text, work) => button(text, reporting(work), "", { disabled: !this.screen.hasPicture });
    fill(
      this.#tools,
      tool("Draw line", () => this.#draw("lines")),
      tool("Draw zone", () => this.#draw("zones")),
      tool("Ignore region", () => this.#draw("ignore")),
      this.#camera.origin === "added" && tool("Set ground", () => this.#setGround()),
      button("Undo", () => this.#undo(), "", { disabled: !this.#undos.length }),
    );
  }

  /** The buttons for one shape's card. */
  actions(kind, name) {
    const shape = this.#camera.shapes[kind][name];
    const replaceBy = (points, message) =>
      this.#save([{ kind, name, before: shape, after: withPoints(shape, points) }], message);
    const action = (text, work, disabled) =>
      button(text, reporting(work), ".plain", { "aria-label": `${text} ${name}`, disabled });
    const move = () =>
      this.#edit({ kind, name, points: pointsOf(shape) }, (points) => replaceBy(points, `Moved ${name}.`));
    const consequence =
      kind === "ignore"
        ? "Objects in it will be tracked again."
        : `What it has counted stays in the history. Another ${NOUNS[kind]} of this name is counted apart, unless it is exactly the same.`;
    return [
      action("Edit", () =>
        editShape(this.#camera, { kind, name, shape }, (changes) => this.#save(changes, `Changed ${name}.`)),
      ),
      action("Move", move, !this.screen.hasPicture),
      kind === "lines" && action("Flip", () => replaceBy(pointsOf(shape).toReversed(), `Flipped ${name}.`)),
      action("Remove", () =>
        confirmRemoval(name, consequence, () =>
          this.#save([{ kind, name, before: shape }], `Removed ${name}.`),
        ),
      ),
    ];
  }

  #draw(kind) {
    const save = (changes) => this.#save(changes, `Added ${changes[0].name}.`);
    return this.#edit({ kind }, (points) => editShape(this.#camera, { kind, shape: points }, save));
  }

  #setGround() {
    const { ground } = this.#camera;
    const draw = () => this.#edit({ kind: "ground" }, (points) => measureGround(this.#camera, points));
    if (!ground) return draw();
    const adjust = () =>
      this.#edit({ kind: "ground", points: ground.points }, (points) =>
        saveGround(this.#camera, { ...ground, points }),
      );
    const choice = (text, work, look) => button(text, () => [dialog.close(), reporting(work)()], look);
    const choices = [
      choice("Move its points", adjust),
      choice("Draw it again", draw),
      choice("Remove it", () => saveGround(this.#camera, null), ".danger"),
    ];
    const dialog = new Dialog({
      title: "The ground is set",
      body: [element("p", "It gives objects their speeds."), element("div.bar", choices)],
    });
  }

  /** Lets the user place a shape's points over the recent paths, and then calls `keep` with them. */
  async #edit(shape, keep) {
    const { screen } = this;
    const opener = document.activeElement;
    if (this.#editor) return toast("Finish or cancel the other shape first.");
    this.#showEditingBar(true);
    const editor = (this.#editor = new Editor(screen, this.#editingBar, shape));
    screen.frame.style.scrollMarginTop = `${this.node.offsetHeight}px`; // The bar stays above the picture.
    screen.frame.scrollIntoView({ block: "nearest" });
    api("GET", "history/paths", { camera: this.#camera.name, since: "7d", count: RECENT_PATHS }).then(
      (paths) => this.#editor === editor && (screen.overlay.paths = paths),
      () => {}, // One can draw without them.
    );
    try {
      const points = await editor.result;
      this.#showEditingBar(false);
      opener.focus({ preventScroll: true });
      if (points && JSON.stringify(points) !== JSON.stringify(shape.points)) await keep(points);
    } finally {
      this.#editor = null;
      Object.assign(screen.overlay, { sketch: null, paths: [] });
      screen.paint();
    }
  }

  #showEditingBar(isEditing) {
    [this.#tools.inert, this.#editingBar.inert] = [isEditing, !isEditing];
  }

  async #save(changes, message) {
    await this.#send(changes);
    this.#undos.push(
      changes
        .toReversed()
        .map(({ kind, name, before, after }) => ({ kind, name, before: after, after: before })),
    );
    this.render();
    toast(message, { action: "Undo", onclick: () => this.#undo() });
  }

  #undo() {
    return reporting(async () => {
      await this.#send(this.#undos.at(-1));
      this.#undos.pop();
      this.render();
      toast("Undone.");
    })();
  }

  async #send(changes) {
    try {
      await api("PATCH", "shapes", { camera: this.#camera.name }, { body: changes });
    } finally {
      await Promise.all([refreshTotals(), refreshCameras()]);
    }
  }
}
