// Builds elements. A string only ever becomes a text node.

let isReloading = false;

/**
 * An element, as in `h("a.link", { href }, "text")`. An attribute that starts with `on` is a listener.
 * Children may be nested lists, and those that are null, undefined or false are left out.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isGiven(value)) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity).filter(isGiven)) element.append(child);
  return element;
}

/** Replaces the children of `parent`. The focus stays on the element with the same `data-key`. */
export function fill(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  const had = document.activeElement;
  parent.replaceChildren(...h("div", null, children).childNodes);
  if (had.isConnected) {
    if (had !== document.activeElement) had.focus({ preventScroll: true });
    return;
  }
  const twin = key && parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
  (twin || parent.closest("[tabindex]"))?.focus({ preventScroll: true });
}

/** Wraps `draw` so that it skips what it has just drawn, which keeps the selection and the scroll. */
export function onChange(draw) {
  let last;
  return (...values) => {
    const now = JSON.stringify(values);
    if (now !== last) draw(...values);
    last = now;
  };
}

/** Loads the page anew. A second reload while one is under way can crash Chromium's tab, so none is made. */
export function reload() {
  if (!isReloading) location.reload();
  isReloading = true;
}

function isGiven(value) {
  return value !== null && value !== undefined && value !== false;
}
