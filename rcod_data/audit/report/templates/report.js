"use strict";
// Names come from users' files, so they enter the page only as text nodes.
const getElement = (id) => document.getElementById(id);
const { items, worstIndices, leakPairs } = JSON.parse(getElement("data").textContent);
const PAGE_SIZE = 60;
const MAX_MESSAGES = 20;
const form = getElement("filters");
const viewer = getElement("viewer");
const buttonFilters = { split: "", flag: "" };
const sortedItems = items.toSorted((first, second) => !first.thumbnail - !second.thumbnail);
let matchingItems = [];
let viewerState = { list: [], index: 0 };

function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function renderBox([x, y, width, height], [imageWidth, imageHeight], label, kind) {
  const box = createElement("div", `box ${kind}`, createElement("span", "", label));
  // A label goes outside its box if there is room: above for ground truth, below for a detection.
  if (kind === "ground-truth") box.classList.add(y > 0.07 * imageHeight ? "above" : "inside");
  else box.classList.add(y + height < 0.93 * imageHeight ? "below" : "inside");
  box.classList.toggle("right-aligned", x > 0.7 * imageWidth);
  const toPercent = (value, total) => `${(100 * value) / total}%`;
  Object.assign(box.style, {
    left: toPercent(x, imageWidth),
    top: toPercent(y, imageHeight),
    width: toPercent(width, imageWidth),
    height: toPercent(height, imageHeight),
  });
  return box;
}

function createImage(url, name) {
  const image = Object.assign(new Image(), { src: url, alt: name });
  image.onerror = () => image.remove();
  return image;
}

function renderAnnotatedImage(item, isEnlarged) {
  const container = createElement("div", "image");
  const [width, height] = item.size;
  container.style.setProperty("--ratio", width && height ? width / height : 4 / 3);
  if (item.thumbnail) {
    container.append(createImage(`data:image/jpeg;base64,${item.thumbnail}`, item.name));
  }
  // A file with a fault may have an EXIF rotation, and then only its thumbnail fits the boxes.
  const prefersOriginal = isEnlarged && !item.flags?.includes("fault");
  if (item.url && (prefersOriginal || !item.thumbnail)) {
    container.append(createImage(item.url, item.name));
  }
  if (!width || !height) return container;
  for (const box of item.boxes ?? []) {
    const [className, fillRatio] = box.slice(4);
    const suffix = isEnlarged && fillRatio !== null ? `, ${Math.round(100 * fillRatio)}% filled` : "";
    container.append(renderBox(box, item.size, className + suffix, "ground-truth"));
  }
  for (const box of item.detections ?? []) {
    const [className, score] = box.slice(4);
    container.append(renderBox(box, item.size, `${className} ${score.toFixed(2)}`, "detection"));
  }
  return container;
}

function renderCard(item, isEnlarged) {
  const badges = (item.flags ?? []).map((flag) =>
    createElement("span", `badge ${flag.replace(" ", "-")}`, flag));
  const messages = (item.messages ?? []).slice(0, MAX_MESSAGES).map((text) =>
    createElement("div", "message", text));
  const caption = createElement(
    "figcaption", "",
    createElement("div", "name", item.name), createElement("span", "badge split", item.split),
    ...badges, ...messages);
  const viewport = createElement("div", "viewport", renderAnnotatedImage(item, isEnlarged));
  return createElement("figure", "card", viewport, caption);
}

function openViewer(list, index) {
  if (!list[index]) return;
  viewerState = { list, index };
  viewer.replaceChildren(renderCard(list[index], true));
  if (!viewer.open) viewer.showModal();
}

function renderClickableCards(list, start = 0, end = list.length) {
  return list.slice(start, end).map((item, offset) => {
    const card = renderCard(item, false);
    card.tabIndex = 0;
    card.onclick = () => openViewer(list, start + offset);
    card.onkeydown = (event) => { if (event.key === "Enter") card.click(); };
    return card;
  });
}

function appendNextPage() {
  const start = getElement("cards").childElementCount;
  getElement("cards").append(...renderClickableCards(matchingItems, start, start + PAGE_SIZE));
  getElement("show-more").hidden = start + PAGE_SIZE >= matchingItems.length;
}

const getClassNames = (item) => (item.boxes ?? []).map((box) => box[4]);

function applyFilters() {
  const className = form.elements.class.value;
  const query = form.elements.name.value.toLowerCase();
  matchingItems = sortedItems.filter((item) =>
    (!buttonFilters.split || item.split === buttonFilters.split) &&
    (!buttonFilters.flag || item.flags?.includes(buttonFilters.flag)) &&
    (!className || getClassNames(item).includes(className)) &&
    item.name.toLowerCase().includes(query));
  for (const button of form.querySelectorAll("button")) {
    button.setAttribute("aria-pressed", buttonFilters[button.name] === button.value);
  }
  const formatCount = (list) => list.length.toLocaleString("en");
  getElement("match-count").value = `${formatCount(matchingItems)} of ${formatCount(items)} images`;
  getElement("cards").replaceChildren();
  appendNextPage();
}

function addFilterButtons(name, values) {
  for (const value of ["", ...values]) {
    const button = createElement("button", "", value || "all");
    Object.assign(button, { type: "button", name, value });
    button.onclick = () => { buttonFilters[name] = value; applyFilters(); };
    getElement(`${name}-filter`).append(button);
  }
}

const listDistinct = (getValues) => [...new Set(items.flatMap(getValues))];
addFilterButtons("split", listDistinct((item) => item.split));
addFilterButtons("flag", listDistinct((item) => item.flags ?? []).sort());
for (const name of listDistinct(getClassNames).sort()) {
  form.elements.class.add(new Option(name, name));
}
for (const link of document.querySelectorAll("a[data-class]")) {
  link.onclick = () => {
    form.elements.class.value = link.dataset.class;
    Object.assign(buttonFilters, { split: link.dataset.split ?? "", flag: link.dataset.flag ?? "" });
    applyFilters();
  };
}
form.onsubmit = (event) => event.preventDefault();
form.elements.class.onchange = form.elements.name.oninput = applyFilters;
form.elements.boxes.onchange = (event) =>
  document.body.classList.toggle("hide-boxes", !event.target.checked);
getElement("show-more").onclick = appendNextPage;
viewer.onclick = () => viewer.close();
document.onkeydown = (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (viewer.open && step) openViewer(viewerState.list, viewerState.index + step);
};

const getItems = (indices) => indices.map((index) => items[index]);
getElement("worst")?.append(...renderClickableCards(getItems(worstIndices)));
for (const container of document.querySelectorAll(".pairs")) {
  for (const pair of leakPairs[container.dataset.kind]) {
    container.append(createElement("div", "pair", ...renderClickableCards(getItems(pair))));
  }
}
applyFilters();
