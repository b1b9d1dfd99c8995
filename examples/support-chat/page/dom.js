// Helpers for drawing. Strings become text nodes, and nothing in this page ever parses one as HTML.

export const byId = (id) => document.getElementById(id);

/** Make an element, as in `element("p.note", { id }, "Hello")`. Null and false make no child. */
export function element(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = Object.assign(document.createElement(tag), properties);
  node.classList.add(...classes);
  node.append(...children.filter(Boolean));
  return node;
}

/** One of the icons at the end of index.html. */
export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.ariaHidden = true;
  use.setAttribute("href", `#icon-${name}`);
  svg.append(use);
  return svg;
}

export const iconButton = (name, label, properties) =>
  element("button.icon", { type: "button", ariaLabel: label, title: label, ...properties }, icon(name));

/**
 * Give `parent` one child for each `[key, draw]` in `rows`, and return the children.
 * A child is drawn only when its key is new, so the others keep their focus, selection and half-typed input.
 */
export function showRows(parent, rows) {
  const wanted = new Set(rows.map(([key]) => key));
  const kept = new Map();
  for (const child of [...parent.children])
    wanted.has(child.key) ? kept.set(child.key, child) : child.remove();
  let next = parent.firstElementChild;
  return rows.map(([key, draw]) => {
    const child = kept.get(key) ?? Object.assign(draw(), { key });
    if (child === next) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
    return child;
  });
}

/** Let Enter submit a text box's form. Shift+Enter and a phone's Enter key start a new line. */
export function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || isTouchScreen()) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

export const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;
