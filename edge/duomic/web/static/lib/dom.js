// Building elements. Strings always become text nodes, so nothing that a device sends is read as markup.

const SVG_TAGS = new Set(["svg", "g", "path", "circle", "text"]);

/** h("button.primary", { onclick }, "Apply"). Attributes are optional. Null and false are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isShown));
  return element;
}

/** A function that fills `element` with `render(value)`, but only when the value has changed. */
export function view(element, render) {
  let shown;
  return (value = null) => {
    if (shown !== (shown = JSON.stringify(value))) fill(element, render(value));
  };
}

const isShown = (value) => value != null && value !== false;

const ICONS = {
  alert: "M12 4 2.5 20h19zM12 10v4.5M12 17.2v.1",
  check: "m5 12.5 4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6 6 18",
  download: "M12 4v11m-5-4.5 5 5 5-5M5 20h14",
  info: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 11v5.5M12 7.8v.1",
  microphone: "M9 6a3 3 0 0 1 6 0v5a3 3 0 0 1-6 0zM5.5 11a6.5 6.5 0 0 0 13 0M12 17.5V21",
  moon: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5",
  music: "M9 18V6l10-2v12M9 18a2.5 2.5 0 1 1 0-.1M19 16a2.5 2.5 0 1 1 0-.1",
  muted: "M9 6a3 3 0 0 1 6 0v4.5M9 9v2a3 3 0 0 0 4.5 2.6M5.5 11a6.5 6.5 0 0 0 10.5 5M12 17.5V21M4 4l16 16",
  pause: "M8.5 5v14M15.5 5v14",
  person: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8M4.5 20.5a7.5 5.5 0 0 1 15 0",
  play: "M8 5v14l11-7z",
  plug: "M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0zM12 17v4",
  question: "M8.5 8.5a3.5 3.5 0 1 1 5.2 3c-1.2.7-1.7 1.4-1.7 3M12 18.5v.1",
  spark: "M13 3 5 13.5h6L10.5 21 19 10h-6z",
  tv: "M3.5 5h17v11.5h-17zM8.5 20h7",
  upload: "M12 16V5M7 9.5l5-5 5 5M5 20h14",
  wave: "M4 10v4M8 7v10M12 4v16M16 8v8M20 10.5v3",
};

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));
