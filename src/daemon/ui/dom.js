// Builds elements. Every string becomes a text node, so no name or error can be taken for HTML.

const SVG = "http://www.w3.org/2000/svg";

/** @param {Element} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  /** @param {Child} child */
  const add = (child) => {
    if (Array.isArray(child)) child.forEach(add);
    else if (child instanceof Node) element.append(child);
    else if (child !== false && child != null) element.append(String(child));
  };
  add(children);
  return element;
}

/** @param {string} tag With its classes, as in `p.note`. @param {Attributes} attributes @param {Child[]} children */
export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  return fill(document.createElement(name), { class: classes.join(" ") || null, ...attributes }, children);
}

/** @param {string} name @param {Attributes} attributes @param {Child[]} children */
export function svg(name, attributes, ...children) {
  return fill(document.createElementNS(SVG, name), attributes, children);
}

/**
 * Changes only what differs, so that a refresh keeps focus, selection and scrolling.
 * @param {Element} shown @param {Element} wanted
 */
export function patchChildren(shown, wanted) {
  const children = [...wanted.childNodes];
  while (shown.childNodes.length > children.length) shown.lastChild?.remove();
  for (const [index, child] of children.entries()) {
    const old = shown.childNodes[index];
    if (!old) shown.append(child);
    else if (old.isEqualNode(child)) continue;
    else if (old instanceof Element && child instanceof Element && isSame(old, child)) patch(old, child);
    else old.replaceWith(child);
  }
}

/** A focused button must not turn into another job's. @param {Element} a @param {Element} b */
function isSame(a, b) {
  return a.nodeName === b.nodeName && a.getAttribute("data-key") === b.getAttribute("data-key");
}

/** @param {Element} shown @param {Element} wanted */
function patch(shown, wanted) {
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) shown.setAttribute(name, value);
  patchChildren(shown, wanted);
}
