// Rendering of the application state: the grid, the header and the key legend.

import { createKeyButton, formatCount, getElement } from "./dom.js";
import { createFigure, createSuggestionButtons, updateFigure } from "./tiles.js";

const MIN_PAGE_SIZE = 24;
const MAX_PAGE_SIZE = 48;
const TILE_SIZES = { boxes: [260, 230], classes: [165, 200] };
const COMMON_KEYS = [
  [" ", "Space", "select"],
  ["ArrowRight", "← ↑ ↓ →", "move"],
  ["+", "+", "zoom"],
  ["Undo", "Ctrl+Z", "undo"],
  ["PageDown", "PgDn", "skip page"],
  ["Tab", "Tab", "other view"],
];
const LEGENDS = {
  boxes: [
    ["Enter", "Enter", "confirm page"],
    ["m", "M", "merge"],
    ["s", "S", "split"],
    ["x", "X", "exclude"],
    ["l", "L", "leave for LabelMe"],
    ...COMMON_KEYS,
  ],
  classes: [
    ["Enter", "Enter", "confirm selected"],
    ["1", "1 2 3", "suggestion"],
    ["/", "a–z", "type a class"],
    ["SelectAll", "Ctrl+A", "all/none"],
    ["Escape", "Esc", "hide cursor"],
    ...COMMON_KEYS,
  ],
};
const grid = getElement("grid");
const figures = new WeakMap();

/** Return the column and row counts of a grid for `view` that fills the window. */
export function computeLayout(view) {
  const [width, height] = TILE_SIZES[view];
  const idealCount = (grid.clientWidth / width) * (grid.clientHeight / height);
  const count = Math.min(MAX_PAGE_SIZE, Math.max(MIN_PAGE_SIZE, idealCount));
  const idealRows = (grid.clientHeight / height) * Math.sqrt(count / idealCount);
  const rows = Math.min(12, Math.max(2, Math.round(idealRows) || 4));
  const columns = Math.max(Math.round(count / rows), Math.ceil(MIN_PAGE_SIZE / rows));
  return { rows, columns: Math.min(columns, Math.floor(MAX_PAGE_SIZE / rows)) };
}

/** Return the figure of `item`, which is created once. */
export function getFigure(item) {
  if (!figures.has(item)) figures.set(item, createFigure(item));
  return figures.get(item);
}

function formatTitle({ view, page, tiles }) {
  if (!tiles.length) return "";
  if (view === "boxes") return "Are these boxes correct?";
  if (page.label !== null) return `${page.label}?`;
  return page.is_grouped ? "Similar boxes: type their class" : "Type the class of each box";
}

function formatEmptyMessage({ view, status }) {
  const otherView = view === "boxes" ? "classes" : "boxes";
  const done = view === "boxes" ? "No image is left to confirm." : "Every box has a class.";
  return status[otherView].remaining
    ? `${done} Press Tab for the ${otherView}.`
    : `${done} Press Ctrl+C in the terminal to finish.`;
}

export function renderStatus({ view, status }) {
  for (const button of document.querySelectorAll("nav button")) {
    button.ariaCurrent = button.dataset.view === view;
    button.firstElementChild.textContent = status[button.dataset.view].remaining.toLocaleString("en");
  }
  const { done, remaining } = status[view];
  const total = formatCount(done + remaining, ...(view === "boxes" ? ["image"] : ["box", "boxes"]));
  const deferred = view === "boxes" && status.deferred ? `, ${status.deferred} left for LabelMe` : "";
  getElement("progress-text").textContent = `${done.toLocaleString("en")} of ${total}${deferred}`;
  getElement("progress").value = remaining ? done / (done + remaining) : 1;
  const text = view === "classes" ? status.suggestions.message : "";
  Object.assign(getElement("suggestion-status"), { textContent: text, title: text });
  document.title = `${status.name} · rcod review`;
}

/** Show the selection, the cursor, the results and the zoomed tile. */
export function renderTiles(state) {
  const { page, tiles, cursor, isZoomed } = state;
  const getOptions = (index) => ({ hasCursor: index === cursor, isGrouped: page.is_grouped });
  const elements = tiles.map((tile) => getFigure(tile.item));
  tiles.forEach((tile, index) => updateFigure(elements[index], tile, getOptions(index)));
  if (elements.length !== grid.children.length || elements.some((element) => !element.isConnected)) {
    grid.replaceChildren(...elements);
  }
  const zoom = getElement("zoom");
  zoom.hidden = !isZoomed;
  if (isZoomed) {
    const tile = tiles[cursor];
    if (zoom.item !== tile.item) zoom.replaceChildren(createFigure(tile.item, true));
    zoom.item = tile.item;
    updateFigure(zoom.firstChild, tile, getOptions(cursor));
  }
}

export function renderPage(state) {
  const { view, page, layout, tiles } = state;
  grid.className = page.is_grouped ? view : `${view} ungrouped`;
  grid.style.setProperty("--columns", layout.columns);
  grid.style.setProperty("--rows", layout.rows);
  getElement("title").textContent = formatTitle(state);
  getElement("page-suggestions").replaceChildren(...createSuggestionButtons(page.suggestions));
  getElement("legend").replaceChildren(...LEGENDS[view].map((entry) => createKeyButton(...entry)));
  Object.assign(getElement("empty"), { hidden: tiles.length > 0, textContent: formatEmptyMessage(state) });
  renderStatus(state);
  renderTiles(state);
}

export function showError(message) {
  Object.assign(getElement("error"), { hidden: !message, textContent: message });
}

export function showMessage(message) {
  getElement("message").textContent = message;
}
