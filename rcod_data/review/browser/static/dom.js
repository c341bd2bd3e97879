// Element construction. Strings become text nodes, so no name is ever parsed as HTML.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Return a button that shows `keyName` and `text`, and whose click acts like pressing `key`. */
export function createKeyButton(key, keyName, text) {
  const hint = createElement("kbd", {}, keyName);
  const button = createElement("button", { tabIndex: -1 }, hint, ` ${text}`);
  button.dataset.key = key;
  return button;
}

export const formatCount = (count, noun, plural = `${noun}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
