// The application state, and the requests that change it.
// A tile shows a result only after the server has reported that it is in the review history.

import { callApi } from "./api.js";
import { formatCount } from "./dom.js";
import { computeLayout, getFigure, renderPage, renderStatus, renderTiles, showError, showMessage } from "./render.js";

const CONFLICT = 409;
const MAX_SNAPSHOTS = 200;
const PREFETCH_DELAY_MS = 150; // so that painting the page does not compete with it
const STATUS_INTERVAL_MS = 2000;

export const state = {
  view: "boxes",
  status: null,
  page: null,
  layout: null,
  tiles: [], // { item, isSelected, isBroken, isSaving, result }
  cursor: null, // the index of a tile
  isZoomed: false,
  isLoading: true, // input is ignored, so that no key acts on a page that is not on screen yet
};
const snapshots = new Map(); // the state before each action, by action number
let lastTask = Promise.resolve();
let taskCount = 0;
let failureCount = 0;
let prefetchedImages = []; // referenced so that their requests are not cancelled

/** Run `task` after all earlier tasks, unless one of those fails. Then call `cleanUp`. */
function enqueueTask(task, cleanUp) {
  const previousFailureCount = failureCount;
  taskCount += 1;
  document.body.ariaBusy = true;
  lastTask = lastTask.then(async () => {
    try {
      if (failureCount !== previousFailureCount) return;
      await task();
      showError("");
    } catch (error) {
      failureCount += 1;
      showError(error.message);
      if (error.status === CONFLICT) await loadPage(state.view).catch(() => {});
    } finally {
      cleanUp();
      taskCount -= 1;
      document.body.ariaBusy = taskCount > 0;
    }
  });
}

/** Enqueue a `task` that replaces the page, and ignore input until it has. */
function enqueuePageTask(task) {
  state.isLoading = true;
  enqueueTask(task, () => (state.isLoading = false));
}

/** Fetch the next page of `view`, and show it once all its images have loaded. */
async function loadPage(view) {
  const layout = computeLayout(view);
  const page = await callApi(`${view}?limit=${layout.columns * layout.rows}`);
  const createTile = async (item) => {
    const image = getFigure(item).querySelector("img");
    if (!image.complete) await new Promise((resolve) => (image.onload = image.onerror = resolve));
    const isBroken = !image.naturalWidth;
    return { item, isBroken, isSelected: page.is_grouped && !isBroken, isSaving: false, result: "" };
  };
  const tiles = await Promise.all(page.items.map(createTile));
  const cursor = tiles.length && (view === "boxes" || !page.is_grouped) ? 0 : null;
  Object.assign(state, { view, page, layout, tiles, cursor, status: page.status, isZoomed: false });
  renderPage(state);
  const prefetchImage = (src) => Object.assign(new Image(), { fetchPriority: "low", src });
  setTimeout(() => (prefetchedImages = page.prefetch.map(prefetchImage)), PREFETCH_DELAY_MS);
}

const identifyItem = ({ key, box, version }) => ({ key, box, version });

/** Save `edit`, a box `action` or a class `label`, for `tiles`. */
async function postEdit(tiles, edit, cursor) {
  const { view, page, layout } = state;
  const tileCopies = state.tiles.map((tile) => ({ ...tile, isSaving: false }));
  const response = await callApi(view, { ...edit, items: tiles.map((tile) => identifyItem(tile.item)) });
  snapshots.set(response.action, { view, page, layout, cursor, tiles: tileCopies });
  snapshots.delete(response.action - MAX_SNAPSHOTS);
  tiles.forEach((tile, index) => {
    tile.result = response.result;
    if (edit.action && edit.action !== "confirm") tile.item = response.items[index];
  });
  state.status = response.status;
  renderStatus(state);
  showMessage(`Saved: ${formatCount(tiles.length, ...(edit.label ? ["box", "boxes"] : ["image"]))}, ${response.result}`);
}

async function postSkip(tiles, rejectedLabel = null) {
  if (!tiles.length) return;
  const items = tiles.map((tile) => identifyItem(tile.item));
  await callApi(`${state.view}/skip`, { items, rejected_label: rejectedLabel });
}

export const listOpenTiles = () => state.tiles.filter((tile) => !tile.result && !tile.isSaving);

/** Save `edit` for `tiles`, and stay on the page. */
export function saveTiles(tiles, edit) {
  const { cursor, page } = state;
  for (const tile of tiles) tile.isSaving = true;
  enqueueTask(
    () => state.page === page && postEdit(tiles, edit, cursor),
    () => {
      for (const tile of tiles) tile.isSaving = false;
      renderTiles(state);
    },
  );
}

/** Save `edit` for the selected tiles, postpone the deselected ones, and load the next page. */
export function savePage(edit) {
  const { cursor, view, page } = state;
  const openTiles = listOpenTiles();
  const selected = openTiles.filter((tile) => tile.isSelected);
  const deselected = openTiles.filter((tile) => !tile.isSelected && !tile.isBroken);
  enqueuePageTask(async () => {
    if (selected.length) await postEdit(selected, edit, cursor);
    renderTiles(state);
    if (page.is_grouped) await postSkip(deselected, edit.label);
    await postSkip(openTiles.filter((tile) => tile.isBroken));
    await loadPage(view);
  });
}

export function skipPage() {
  const tiles = listOpenTiles();
  enqueuePageTask(async () => {
    await postSkip(tiles);
    await loadPage(state.view);
  });
}

export function showView(view) {
  enqueuePageTask(() => loadPage(view));
}

/** Revert the last action, and return to the page that it was taken on. */
export function undoAction() {
  enqueuePageTask(async () => {
    const response = await callApi("undo", {});
    if (response.action === null) return showMessage("Nothing to undo");
    const snapshot = snapshots.get(response.action);
    if (snapshot) renderPage(Object.assign(state, snapshot, { status: response.status, isZoomed: false }));
    else await loadPage(state.view);
    showMessage(`Undone: ${response.result}`);
  });
}

async function pollStatus() {
  if (taskCount || document.hidden) return;
  const previousTask = lastTask;
  try {
    const status = await callApi("status");
    if (previousTask === lastTask) renderStatus(Object.assign(state, { status }));
  } catch (error) {
    showError(error.message);
  }
}

export function startApplication() {
  enqueuePageTask(async () => {
    const { boxes, classes } = await callApi("status");
    const defaultView = boxes.remaining || !classes.remaining ? "boxes" : "classes";
    await loadPage(["boxes", "classes"].find((view) => location.hash === `#${view}`) ?? defaultView);
  });
  setInterval(pollStatus, STATUS_INTERVAL_MS);
}
