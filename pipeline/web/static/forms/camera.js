// The dialog that adds a camera, or changes one. A new source shows its picture before it is saved.

import { api, jpegBlob } from "../lib/api.js";
import { Dialog } from "../lib/dialog.js";
import { button, element } from "../lib/dom.js";
import { addressOf, refreshCameras } from "../site.js";
import { attributeFields } from "./attributes.js";
import { evidenceFields } from "./evidence.js";
import {
  checkField,
  columns,
  commonFirst,
  listField,
  numberField,
  section,
  selectField,
  textField,
} from "./fields.js";

const ALWAYS_LIVE = /^(rtsps?|rtmps?|srt):/i;
const ANCHORS = [
  ["bottom", "Its feet or wheels"],
  ["centre", "Its centre, for a camera that looks down"],
];

/** A limit as one would type it: a number, or one for each class. */
const limitText = (limit) =>
  limit?.constructor === Object
    ? Object.entries(limit)
        .map((pair) => pair.join("="))
        .join(", ")
    : limit;

/** Opens the dialog for the camera of this name, or for a new one. */
export async function editCamera(camera = null) {
  const [{ settings, defaults }, labels] = await Promise.all([
    api("GET", "settings", { camera }),
    api("GET", "classes", { camera }),
  ]);
  const name = textField("Name", "", { required: true, placeholder: "door" });
  const evidence = { ...defaults.evidence, ...settings.evidence };
  const fields = settingsFields(
    camera,
    { ...defaults, ...settings, evidence },
    defaults,
    commonFirst(labels),
  );
  const first = fields.values();
  const changes = () =>
    Object.fromEntries(
      Object.entries(fields.values()).filter(
        ([key, value]) => JSON.stringify(value) !== JSON.stringify(first[key]),
      ),
    );
  const verb = camera ? "Save" : "Add";
  let testedSource = camera && first.source;

  async function test() {
    const { source, loop } = fields.values();
    fields.preview.replaceChildren(element("p.faint", "Connecting…"));
    try {
      const picture = await api(
        "POST",
        "probe",
        { camera },
        { body: { source, loop }, signal: dialog.signal },
      );
      const image = element("img", {
        src: URL.createObjectURL(jpegBlob(picture.jpeg)),
        alt: "What the camera sees",
      });
      fields.preview.replaceChildren(
        image,
        element("small.good", `Connected. The picture is ${picture.width}×${picture.height}.`),
      );
      image.onload = () => fields.preview.scrollIntoView({ block: "nearest" });
      testedSource = source;
      showButtons();
    } catch (failure) {
      fields.preview.replaceChildren();
      anyway.hidden = !source.includes("://"); // A camera that is down may come back, but a file will not.
      throw failure;
    }
    return false;
  }

  async function save() {
    const { source, loop } = fields.values();
    const body = camera ? changes() : { name: name.value, source, loop, ...changes() };
    await api(camera ? "PATCH" : "POST", "cameras", { camera }, { body, signal: dialog.signal });
    await refreshCameras();
    dialog.close();
    if (!camera) location.hash = addressOf({ camera: name.value });
  }

  const isTested = () => fields.source.value === testedSource;

  function showButtons() {
    dialog.mainButton.textContent = isTested() ? verb : "Test connection";
    anyway.hidden = true;
  }

  const anyway = button(`${verb} anyway`, () => dialog.form.reportValidity() && dialog.attempt(save));
  const dialog = new Dialog({
    title: camera ? `Settings of ${camera}` : "Add a camera",
    body: [!camera && name.node, ...fields.nodes],
    action: verb,
    otherButtons: [anyway],
    submit: () => (isTested() ? save() : test()),
  });
  fields.source.input.addEventListener("input", showButtons);
  showButtons();
}

function settingsFields(camera, settings, defaults, labels) {
  const help = camera
    ? "Leave *** to keep the password. Lines, zones and history stay."
    : "The camera's URL, or a file on the server.";
  const source = textField("Source", settings.source, {
    required: true,
    help,
    placeholder: "rtsp://user:password@camera.example/stream1",
  });
  const loop = checkField("Play a file endlessly, as a live camera", camera ? settings.loop : true);
  const preview = element("div.preview", { role: "status" });
  const classes = listField("Classes", labels, settings.classes ?? [], "all");
  const anchor = selectField("The point of an object that counts", ANCHORS, settings.anchor);
  const limits = Object.entries({
    min_score: "Lowest score",
    min_size: "Least height",
    max_size: "Greatest height",
  }).map(([key, label]) => [key, textField(label, limitText(settings[key]))]);
  const maxFps = numberField("Most frames a second", settings.max_fps, { min: 0.1, placeholder: "all" });
  const evidence = evidenceFields(camera, settings.evidence, settings.main_source, labels);
  const attributes = attributeFields(settings, defaults, labels);
  const showLoop = () => (loop.node.hidden = !source.value || ALWAYS_LIVE.test(source.value));
  source.input.addEventListener("input", () => [showLoop(), preview.replaceChildren()]);
  showLoop();
  const limitsHelp =
    "Heights are shares of the picture's. Type 0.4 or 40%, or one for each class: person=0.6, car=0.4";
  const filters = section(
    "Filters",
    columns(...limits.map(([, field]) => field)),
    element("small", limitsHelp),
    anchor.node,
    maxFps.node,
  );
  return {
    source,
    preview,
    nodes: [source.node, loop.node, preview, classes.node, filters, evidence.node, attributes.node],
    values: () => ({
      source: source.value,
      loop: loop.value && !loop.node.hidden,
      classes: classes.value,
      anchor: anchor.value,
      ...Object.fromEntries(limits.map(([key, field]) => [key, field.value || null])),
      max_fps: Number(maxFps.value) || null,
      ...evidence.values(),
      ...attributes.values(),
    }),
  };
}
