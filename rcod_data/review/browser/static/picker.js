// The dialog that completes a class name from a few letters.

import { createElement, getElement } from "./dom.js";

const MAX_OPTIONS = 8;
const dialog = getElement("picker");
const input = dialog.querySelector("input");
const list = dialog.querySelector("ul");
let request, options, optionIndex;

const normalizeName = (name) => name.normalize("NFKC").toLowerCase().replace(/[\s_-]/g, "");

/** Return the exact match, then prefix matches, then substring matches, each by probability. */
function listOptions(text) {
  const query = normalizeName(text);
  const names = [...new Set([...request.ranking, ...request.classes])];
  const tests = [
    (name) => name === query,
    (name) => name.startsWith(query),
    (name) => name.includes(query),
  ];
  const matches = new Set(tests.flatMap((test) => names.filter((name) => test(normalizeName(name)))));
  const result = [...matches].slice(0, MAX_OPTIONS).map((label) => ({ label, text: label }));
  if (request.allowsNewClass && query && !names.some((name) => normalizeName(name) === query)) {
    result.push({ label: text.trim(), text: `New class: ${text.trim()}` });
  }
  return result;
}

function renderOptions() {
  const createOption = ({ text }, index) =>
    createElement("li", { role: "option", ariaSelected: index === optionIndex, onclick: () => pickOption(index) }, text);
  list.replaceChildren(...options.map(createOption));
}

function updateOptions() {
  options = listOptions(input.value);
  optionIndex = 0;
  renderOptions();
}

function pickOption(index) {
  dialog.close();
  request.onPick(options[index].label);
}

input.addEventListener("input", updateOptions);
dialog.addEventListener("keydown", (event) => {
  event.stopPropagation();
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.isComposing || !options.length || !(step || event.key === "Enter")) return;
  event.preventDefault();
  if (step) {
    optionIndex = (optionIndex + step + options.length) % options.length;
    renderOptions();
  } else if (!event.repeat) {
    pickOption(optionIndex);
  }
});

/**
 * Open the dialog with `text` typed, and call `onPick` with the chosen class.
 * `ranking` lists the most probable of `classes` first.
 */
export function openPicker({ title, text, isAtLeft, ...parameters }) {
  request = parameters;
  dialog.querySelector("span").textContent = title;
  dialog.classList.toggle("left", isAtLeft);
  input.value = text;
  updateOptions();
  dialog.showModal();
  input.setSelectionRange(text.length, text.length);
}
