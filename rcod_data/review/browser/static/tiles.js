// Rendering of one item: its image, the overlay and the caption.

import { createElement, createKeyButton, createSvgElement, formatCount } from "./dom.js";

export const SUGGESTION_COUNT = 3;

const formatPercent = (fraction) => `${Math.min(99, Math.round(100 * fraction))}%`;
const toRectangle = ([x0, y0, x1, y1]) => ({ x: x0, y: y0, width: x1 - x0, height: y1 - y0 });
const formatBoxPath = ([x0, y0, x1, y1]) => `M${x0},${y0}H${x1}V${y1}H${x0}Z`;

function createOverlay(item, region) {
  const area = toRectangle(region);
  const outlinePath = item.outlines.map((points) => `M${points}Z`).join("");
  // The margin covers the image's edge pixels despite rounding.
  const margin = 0.02 * Math.max(area.width, area.height);
  const borderPath = formatBoxPath(region.map((value, index) => value + (index < 2 ? -margin : margin)));
  // An even-odd path paints several times faster than an SVG mask.
  const backgroundPath = borderPath + (outlinePath || item.boxes.map(formatBoxPath).join(""));
  return createSvgElement(
    "svg",
    { viewBox: Object.values(area).join(" ") },
    createSvgElement("path", { d: backgroundPath, class: "background" }),
    createSvgElement("path", { d: outlinePath, class: "outline" }),
    ...item.boxes.map((box) => createSvgElement("rect", { ...toRectangle(box), class: "box" })),
  );
}

/** Return a button for each of the top `suggestions`, which acts like its number key. */
export function createSuggestionButtons(suggestions) {
  return suggestions.slice(0, SUGGESTION_COUNT).map(({ label, confidence }, index) => {
    const button = createKeyButton(`${index + 1}`, `${index + 1}`, label);
    button.title = `${label}: ${formatPercent(confidence)}`;
    return button;
  });
}

function createCaption(item, isZoomed) {
  const name = createElement("div", { className: "name", title: item.key }, item.name);
  if (item.box === null) {
    const flags = item.flags.map((flag) => (isZoomed ? flag.reason : flag.kind));
    const text = [formatCount(item.boxes.length, "box", "boxes"), ...flags].join(" · ");
    const title = item.flags.map((flag) => flag.reason).join("\n");
    return [createElement("div", { className: "flag", title }, text), name];
  }
  if (!item.suggestions.length) return [name];
  const [first, ...others] = createSuggestionButtons(item.suggestions);
  const pickerButton = createKeyButton("/", "…", "");
  pickerButton.title = "Another class";
  first.append(` ${formatPercent(item.suggestions[0].confidence)}`);
  const buttons = createElement("div", { className: "suggestions" }, first, pickerButton, ...others);
  return isZoomed ? [buttons, name] : [buttons];
}

/** Return the figure of `item`: its region, or with `isZoomed` the whole image at full size. */
export function createFigure(item, isZoomed = false) {
  const image = createElement("img", { src: isZoomed ? item.zoom_url : item.url, alt: "", decoding: "sync" });
  const overlay = createOverlay(item, isZoomed ? [0, 0, ...item.size] : item.region);
  return createElement(
    "figure",
    { role: "option" },
    createElement("div", { className: "image", title: item.name }, image, overlay),
    createElement("figcaption", {}, ...createCaption(item, isZoomed)),
    createElement("span", { className: "badge" }),
  );
}

/** Show the state of `tile` on its `figure`. */
export function updateFigure(figure, tile, { hasCursor, isGrouped }) {
  const isSelected = tile.isSelected && !tile.result;
  let badge = "";
  if (tile.isSaving) badge = "saving…";
  else if (tile.result) badge = `✓ ${tile.result}`;
  else if (tile.isBroken) badge = "image cannot be read";
  else if (isSelected !== isGrouped) badge = isSelected ? "selected" : "deselected";
  figure.querySelector(".badge").textContent = badge;
  figure.ariaSelected = isSelected;
  figure.classList.toggle("cursor", hasCursor);
  figure.classList.toggle("saved", Boolean(tile.result));
  figure.classList.toggle("broken", tile.isBroken);
}
