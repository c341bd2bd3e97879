// The entry point: keys and clicks.

import { listOpenTiles, savePage, saveTiles, showView, skipPage, startApplication, state, undoAction } from "./actions.js";
import { formatCount, getElement } from "./dom.js";
import { openPicker } from "./picker.js";
import { renderTiles, showMessage } from "./render.js";
import { SUGGESTION_COUNT } from "./tiles.js";

const BOX_ACTIONS = { m: "merge", s: "split", x: "exclude", l: "defer" };
const CONTROL_KEYS = { z: "Undo", a: "SelectAll" };

const listSelectedTiles = () => listOpenTiles().filter((tile) => tile.isSelected);

/** Move by `step` tiles. A hidden cursor starts at the first tile, or backwards at the last. */
function moveCursor(step) {
  const count = state.tiles.length;
  if (state.cursor === null) state.cursor = step > 0 ? 0 : count - 1;
  else if (Math.abs(step) === 1) state.cursor = (state.cursor + step + count) % count;
  else if (state.cursor + step >= 0) state.cursor = Math.min(state.cursor + step, count - 1);
}

function toggleSelection(tile) {
  if (!tile.isBroken) tile.isSelected = !tile.isSelected;
}

/** Save `edit` for the tile at `index`. A cursor on that tile advances to the next one. */
function saveTile(index, edit) {
  const tile = state.tiles[index];
  if (tile.isSaving || (tile.isBroken && edit.action !== "exclude")) return;
  saveTiles([tile], edit);
  if (index === state.cursor) state.cursor = Math.min(index + 1, state.tiles.length - 1);
}

/** Return the index of the tile that a class applies to, or null for all selected tiles. */
function getTargetIndex() {
  const prefersSelection = state.page.label === null && listSelectedTiles().length > 0;
  return prefersSelection && !state.isZoomed ? null : state.cursor;
}

function assignClass(label, index) {
  if (index !== null) saveTile(index, { label });
  else if (state.page.is_grouped) savePage({ label });
  else saveTiles(listSelectedTiles(), { label });
  renderTiles(state);
}

const getSuggestions = (index) => (index === null ? state.page : state.tiles[index].item).suggestions;

function typeClass(text, index) {
  const selectedCount = listSelectedTiles().length;
  if (index === null && !selectedCount) return showMessage("No box is selected");
  openPicker({
    text,
    title: `Class of ${index === null ? formatCount(selectedCount, "selected box", "selected boxes") : "this box"}`,
    isAtLeft: index !== null && index % state.layout.columns >= state.layout.columns / 2,
    ranking: getSuggestions(index).map((suggestion) => suggestion.label),
    classes: state.status.class_names,
    allowsNewClass: !state.status.has_fixed_classes,
    onPick: (label) => assignClass(label, index),
  });
}

/** Confirm the selected tiles. When zoomed, only the zoomed tile is on screen. */
function confirmVisibleTiles() {
  const { view, page, cursor, isZoomed } = state;
  const edit = view === "boxes" ? { action: "confirm" } : { label: page.label };
  if (edit.label === null && (isZoomed || listSelectedTiles().length)) typeClass("", getTargetIndex());
  else if (!isZoomed) savePage(edit);
  else if (!state.tiles[cursor].result) saveTile(cursor, edit);
}

function toggleZoom() {
  state.cursor ??= 0;
  state.isZoomed = !state.isZoomed;
}

const MOVEMENTS = {
  ArrowRight: () => moveCursor(1),
  ArrowLeft: () => moveCursor(-1),
  ArrowDown: () => moveCursor(state.layout.columns),
  ArrowUp: () => moveCursor(-state.layout.columns),
  Home: () => (state.cursor = 0),
  End: () => (state.cursor = state.tiles.length - 1),
};
const TILE_COMMANDS = {
  ...MOVEMENTS,
  "+": toggleZoom,
  "=": toggleZoom,
  " ": () => {
    state.cursor ??= 0;
    toggleSelection(state.tiles[state.cursor]);
    state.cursor = Math.min(state.cursor + 1, state.tiles.length - 1);
  },
  SelectAll: () => {
    const isSelected = !listSelectedTiles().length;
    for (const tile of state.tiles) tile.isSelected = isSelected && !tile.isBroken;
  },
  Escape: () => {
    if (!state.isZoomed && state.view === "classes" && state.page.is_grouped) state.cursor = null;
    state.isZoomed = false;
  },
};
const PAGE_COMMANDS = {
  Enter: confirmVisibleTiles,
  PageDown: skipPage,
  Undo: undoAction,
  Tab: () => showView(state.view === "boxes" ? "classes" : "boxes"),
};

/** Return the function that `key` runs, if any. `clickedIndex` overrides the target of a class. */
function findCommand(key, clickedIndex) {
  if (key in PAGE_COMMANDS) return PAGE_COMMANDS[key];
  if (!state.tiles.length) return null;
  if (key in TILE_COMMANDS) return TILE_COMMANDS[key];
  if (state.view === "boxes") {
    const action = BOX_ACTIONS[key.toLowerCase()];
    if (key.toLowerCase() === "z") return toggleZoom;
    const isReversal = action === "exclude" && state.tiles[state.cursor].item.is_excluded;
    return action && (() => saveTile(state.cursor, { action: isReversal ? "include" : action }));
  }
  const index = clickedIndex === undefined ? getTargetIndex() : clickedIndex;
  if (key === "/" || /^\p{L}$/u.test(key)) return () => typeClass(key === "/" ? "" : key, index);
  const suggestion = getSuggestions(index).slice(0, SUGGESTION_COUNT)[Number(key) - 1];
  return suggestion && (() => assignClass(suggestion.label, index));
}

function runCommand(command) {
  if (!command || state.isLoading) return;
  command();
  renderTiles(state);
}

document.addEventListener("keydown", (event) => {
  if (!state.page || event.altKey || (event.shiftKey && event.key === "Tab")) return;
  const key = event.ctrlKey || event.metaKey ? CONTROL_KEYS[event.key.toLowerCase()] : event.key;
  const command = key && findCommand(key);
  if (!command) return;
  event.preventDefault();
  // A key that is held down must not confirm pages that nobody has seen.
  if (!event.repeat || key in MOVEMENTS) runCommand(command);
});

/** Return the index of the tile that contains `element`, or undefined. */
function findTileIndex(element) {
  const figure = element.closest("figure");
  if (!figure) return undefined;
  return state.isZoomed ? state.cursor : [...getElement("grid").children].indexOf(figure);
}

document.addEventListener("click", ({ target }) => {
  if (!state.page) return;
  const button = target.closest("button");
  const index = findTileIndex(target);
  button?.blur();
  if (button?.dataset.view) {
    runCommand(() => showView(button.dataset.view));
  } else if (button) {
    const isPageSuggestion = button.parentElement.id === "page-suggestions" && !state.isZoomed;
    runCommand(findCommand(button.dataset.key, isPageSuggestion ? null : index));
  } else if (index !== undefined && !state.isZoomed) {
    runCommand(() => (state.view === "boxes" ? (state.cursor = index) : toggleSelection(state.tiles[index])));
  }
});

document.addEventListener("dblclick", ({ target }) => {
  if (!target.closest(".image")) return;
  runCommand(() => {
    state.cursor = findTileIndex(target);
    toggleZoom();
  });
});

startApplication();
