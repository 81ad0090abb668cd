// The page. It shows a grid of all cameras, or a close-up of the camera that the URL names after its #.

import { $, api, ask, confirmRemoval, fill, sleep } from "./common.js";
import { Drawing } from "./drawing.js";
import { countChips, eventRows, healthRows, shapeCards } from "./panels.js";
import { Screen } from "./screen.js";

const RATE_SECONDS = 5;
const MAX_CAMERAS_WITH_EVENTS = 20;

const tiles = new Map();
const closeUp = new Screen($("#focus .screen"), true);
const drawing = new Drawing(closeUp, refresh);
let cameras = [];

const addressOf = (name) => `#${new URLSearchParams({ camera: name })}`;
const chosen = () => cameras.find(({ name }) => name === new URLSearchParams(location.hash.slice(1)).get("camera"));

function showState(within, { state }) {
  const badge = $(".state", within);
  badge.textContent = badge.dataset.state = state;
}

/** A camera's tile in the grid, which is made on first use. */
function tileOf(camera) {
  if (!tiles.has(camera.name)) {
    const node = $("#tile").content.firstElementChild.cloneNode(true);
    node.href = addressOf(camera.name);
    $("h3", node).textContent = camera.name;
    $("#grid").append(node);
    tiles.set(camera.name, { node, screen: new Screen($(".screen", node), false), history: [] });
  }
  return tiles.get(camera.name);
}

/** Sets `camera.rate`, in frames a second, from how its frame count has risen lately. */
function measureRate(camera) {
  const tile = tileOf(camera);
  const now = performance.now() / 1000;
  const recent = tile.history.filter(({ at, frames }) => now - at < RATE_SECONDS && frames <= camera.frames);
  tile.history = camera.frames ? [...recent, { at: now, frames: camera.frames }] : [];
  if (now - recent[0]?.at > 0.5) camera.rate = (camera.frames - recent[0].frames) / (now - recent[0].at);
}

function render() {
  const one = chosen();
  for (const [name, tile] of tiles) {
    if (cameras.some((camera) => camera.name === name)) continue;
    tile.screen.close();
    tile.node.remove();
    tiles.delete(name);
  }
  $("#grid").hidden = Boolean(one);
  $("#focus").hidden = $("#details").hidden = !one;
  $("#welcome").hidden = cameras.length > 0;
  for (const camera of cameras) {
    const { node, screen } = tileOf(camera);
    screen.show(camera);
    showState(node, camera);
    $(".rate", node).textContent = camera.rate ? `${camera.rate.toFixed(0)} fps` : "";
    fill($(".counts", node), countChips(camera));
  }
  if (one) {
    $("#focus h1").textContent = one.name;
    showState($("#focus"), one);
    closeUp.show(one);
    fill($("#shapes"), shapeCards(one));
    fill($("#health"), healthRows(one));
  }
  const online = cameras.filter(({ state }) => state === "online").length;
  $("#summary").textContent = cameras.length ? `${online} of ${cameras.length} online` : "";
}

/** Fetches the cameras and their newest events, and shows them. */
async function refresh() {
  try {
    cameras = await api("GET", "cameras");
    cameras.forEach(measureRate);
    render();
    const one = chosen();
    const shown = one ? [one] : cameras.filter(({ name }) => tiles.get(name).screen.visible);
    const names = shown.slice(0, MAX_CAMERAS_WITH_EVENTS).map(({ name }) => ["camera", name]);
    const events = names.length ? await api("GET", "events", [...names, ["count", one ? 200 : 60]]) : [];
    if (names.length || !cameras.length) fill($("#events"), eventRows(events, $("#with-tracks").checked, !one));
    $("#summary").classList.remove("lost");
  } catch (failure) {
    $("#summary").textContent = `Not up to date: ${failure.message}`;
    $("#summary").classList.add("lost");
  }
}

$("#add").onclick = () => {
  const dialog = $("#add-dialog");
  $("form", dialog).reset();
  ask(dialog, async ({ name, source, classes, loop }) => {
    const camera = { name: name.trim(), source: source.trim(), classes: classes || null, loop: Boolean(loop) };
    await api("POST", "cameras", {}, camera);
    await refresh();
    location.hash = addressOf(camera.name);
  });
};

$("#remove").onclick = () => {
  const camera = chosen().name;
  confirmRemoval(camera, "What you drew on it goes too. Its results stay in Redis.", async () => {
    await api("DELETE", "cameras", { camera });
    location.hash = "";
  });
};

/** A line with its direction reversed. It is its two points, or those with its settings. */
const flipped = (line) => (line.points ? { ...line, points: line.points.toReversed() } : line.toReversed());

$("#shapes").onclick = async ({ target }) => {
  const { action, kind, name } = target.dataset;
  const camera = chosen();
  const query = { camera: camera.name, name };
  if (action === "Flip") await api("PUT", kind, query, flipped(camera.shapes.lines[name]));
  if (action === "Remove") await confirmRemoval(name, "Its totals go too.", () => api("DELETE", kind, query));
  if (action) refresh();
};

$("#with-tracks").onchange = refresh;
addEventListener("hashchange", () => {
  drawing.choose(null);
  render();
  refresh();
});

drawing.choose(null);
history.replaceState(null, "", location.pathname + location.hash); // Takes the token out of the URL.
for (;;) {
  if (!document.hidden) await refresh();
  await sleep(1000);
}
