// Building elements, and small parts that every view uses. Text only ever enters the page as text.

export const $ = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function build(element, classes, attributes, children) {
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const rule of Object.entries(value)) element.style.setProperty(...rule);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

/** `h("button.primary", {onclick}, "Text")`. Children that are false, null or empty are left out. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag || "div"), classes, attributes, children);
}

export function svg(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, attributes, children);
}

export const fill = (element, ...children) => element.replaceChildren(...present(children));

/** Fills an element with `draw()` only if `key`, any JSON value, has changed. The keyboard's focus keeps its place. */
export function redraw(element, key, draw) {
  if (element.drawnFor === JSON.stringify(key)) return;
  element.drawnFor = JSON.stringify(key);
  const controls = () => [...element.querySelectorAll("button, input")];
  const focused = controls().indexOf(document.activeElement);
  fill(element, draw());
  if (focused >= 0) controls()[focused]?.focus();
}

const ICONS = {
  right: "M4 12.5l5.5 5.5L20 7",
  wrong: "M6 6l12 12M18 6L6 18",
  add: "M12 5v14M5 12h14",
  back: "M15 5l-7 7 7 7",
  next: "M9 5l7 7-7 7",
  picture: "M3 5h18v14H3zM3 16l5-5 5 5 3-3 5 5M16 9h.01",
  folder: "M3 6h6l2 2h10v11H3z",
  frame: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  warning: "M12 4l9.5 16h-19zM12 10v4M12 17h.01",
  saved: "M6 4h12v17l-6-4.5L6 21z",
  bin: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  rename: "M4 20l1-5L16 4l4 4L9 19zM13 7l4 4",
  undo: "M9 5L4 10l5 5M4 10h11a5 5 0 010 10h-4",
};
export const icon = (name) => svg("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));

export const iconButton = (name, label, onclick, attributes = {}) =>
  h("button.plain.square", { type: "button", title: label, "aria-label": label, onclick, ...attributes }, icon(name));

export const key = (name) => h("kbd", { "aria-hidden": "true" }, name);

/** Buttons of which one is pressed. `labels` maps each value to its text. */
export function choice(label, labels, chosen, onchoose) {
  const group = h(".choice", { role: "group", "aria-label": label });
  group.show = (now) => [...group.children].forEach((one) => one.setAttribute("aria-pressed", one.value === now));
  for (const [value, text] of Object.entries(labels)) {
    const onclick = () => (group.show(value), onchoose(value));
    group.append(h("button", { type: "button", value, onclick }, text));
  }
  group.show(chosen);
  return group;
}

/** A labelled box for a name, and its input. */
export function nameField(value) {
  const input = h("input", { id: "name", required: true, maxlength: 200, pattern: ".*\\S.*", value, autocomplete: "off", onfocus: () => input.select() });
  return [h(".field", {}, h("label", { for: "name" }, "Name"), input), input];
}

/** What a view shows in place of its content. */
export const notice = (name, title, text, ...more) =>
  h(".notice", { role: name === "warning" ? "alert" : null }, icon(name), h("h2", {}, title), text && h("p", {}, text), more);

export const failure = (title, error, retry) =>
  notice("warning", title, sentence(error.message), retry && h("button", { onclick: retry }, "Try again"));

export const placeholders = (number) => h(".grid", { "aria-busy": "true" }, Array.from({ length: number }, () => h(".placeholder")));

export function sentence(text) {
  return (/^[a-z']+ /.test(text) ? text[0].toUpperCase() + text.slice(1) : text).replace(/(?<![.?!])$/, ".");
}

export const count = (number, noun, plural = `${noun}s`) => `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;

export const baseName = (path) => path.slice(path.lastIndexOf("/") + 1) || path;

export function clock(seconds) {
  const whole = Math.floor(seconds);
  const two = (number) => String(number).padStart(2, "0");
  const minutes = Math.floor(whole / 60);
  return `${minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${two(minutes % 60)}`}:${two(whole % 60)}`;
}

/** To a tenth of a second. */
export const exactClock = (seconds) => `${clock(Math.round(10 * seconds) / 10)}.${Math.round(10 * seconds) % 10}`;

export const percent = (part, whole) => `${(100 * part) / (whole || 1)}%`;

export const boxStyle = ([x1, y1, x2, y2], [width, height]) => ({
  left: percent(x1, width), top: percent(y1, height), width: percent(x2 - x1, width), height: percent(y2 - y1, height),
});

/** As large as fits its `.stage`, in the shape of a picture of `size`, so that boxes can be placed in percent. */
export const fitted = ([width, height], ...children) => h(".fitted", { style: { "--aspect": width / height || 4 / 3 } }, children);

const TEXT_BOXES = "input:not([type=range], [type=checkbox]), textarea, select";

export const isTyping = (event) =>
  event.ctrlKey || event.metaKey || event.altKey || event.target.matches(TEXT_BOXES);

/** Ctrl+Z or ⌘Z, except in a text box, which undoes its own typing. */
export const isUndo = (event) => (event.ctrlKey || event.metaKey) && event.key === "z" && !event.target.matches(TEXT_BOXES);

let toastTimer;
export function toast(message, isError = false) {
  const element = $("toast");
  element.textContent = sentence(message);
  element.classList.toggle("error", isError);
  element.togglePopover(false); // showing it afresh puts it above any dialog
  element.togglePopover(true);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.togglePopover(false), isError ? 8000 : 2500);
}

/** Opens a modal dialog, which removes itself when it closes. */
export function dialog(className, label, ...children) {
  const element = h(`dialog.${className}`, { "aria-label": label, tabindex: -1, onclose: () => element.remove() }, children);
  document.body.append(element);
  element.showModal();
  return element;
}

/** Resolves to the pressed button's value, or to "" if the user backs out. The first button is the default. */
export function ask(title, content, buttons, danger = false) {
  const style = (at) => (at ? "button" : danger ? "button.danger" : "button.primary");
  const form = h("form", { method: "dialog" }, h("h2", {}, title), content, h("footer", {},
    Object.entries(buttons).map(([value, text], at) => h(style(at), { value }, text)),
    h("button.plain", { type: "button", onclick: () => element.close() }, Object.keys(buttons).length ? "Cancel" : "Close")));
  const element = dialog("question", title, form);
  return new Promise((resolve) => element.addEventListener("close", () => resolve(element.returnValue)));
}
