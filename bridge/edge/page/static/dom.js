// Elements are built here from text nodes, so nothing that an agent wrote is ever parsed as HTML.

export const $ = (id) => document.getElementById(id);

/** `el("a.link", {href}, "text")`. False, null and undefined attributes and children are left out. */
export function el(spec, attributes = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child !== false && child != null));
  return node;
}

/** Writing the same text again would end a selection in it, and have a screen reader repeat it. */
export function say(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function alertWith(node, text) {
  node.hidden = !text;
  say(node, text ?? "");
}

const drawn = new WeakMap();

/**
 * Show `items` in `list`, building only those that have changed, so that focus, selection and scroll
 * survive an update. An item is `{key, data, build}`.
 */
export function draw(list, items) {
  const before = drawn.get(list) ?? new Map();
  const after = new Map();
  let refocus;
  for (const { key, data, build } of items) {
    const old = before.get(key);
    const print = JSON.stringify(data);
    const node = old && old.print === print ? old.node : build();
    if (old && old.node !== node && old.node.contains(document.activeElement)) {
      const role = document.activeElement.dataset.focus;
      refocus = (role && node.querySelector(`[data-focus="${role}"]`)) || node.querySelector("a, button");
    }
    after.set(key, { print, node });
  }
  for (const [key, { node }] of before) if (after.get(key)?.node !== node) node.remove();
  let next = list.firstChild;
  for (const { node } of after.values()) {
    if (node === next) next = next.nextSibling;
    else list.insertBefore(node, next);
  }
  drawn.set(list, after);
  refocus?.focus({ preventScroll: true });
}
