// Small parts that several screens use.

import { fill, h, icon } from "../lib/dom.js";

const TONES = { good: "check", info: "info", warn: "alert", bad: "alert" };

/** Messages from duomic read "cause: fix", in lower case. */
export function notice(tone, message, ...more) {
  const [, cause, fix] = message.match(/^(.*\S): (.+)$/s) ?? [null, message];
  const text = h("p", fix ? [h("strong", sentence(cause)), " ", sentence(fix)] : sentence(cause));
  return h(`div.notice.${tone}`, icon(TONES[tone]), h("div", text, more));
}

const capitalised = (text) =>
  text.replace(/^(?!duomic)[a-z]+(?![\w/.])/, (word) => word[0].toUpperCase() + word.slice(1));

/** What stands between backticks is set as code. */
const sentence = (text) =>
  (capitalised(text) + (/[.?!]$/.test(text) ? "" : "."))
    .split(/`([^`]+)`/)
    .map((part, index) => (index % 2 ? h("code", part) : part));

export const card = (title, ...children) => h("section.card", title && h("h2", title), children);

export const empty = (symbol, title, advice, ...more) =>
  h("div.empty", icon(symbol), h("h2", title), h("p", advice), more);

export const loading = (text) => h("p.loading", text);

/** A place for the outcome of an action, which screen readers announce. */
export const outcome = () => h("div.outcome", { role: "status" });

/** Run `action`. If it fails, say why in `place`. */
export async function attempt(place, action) {
  fill(place);
  try {
    await action();
  } catch (error) {
    if (error.name !== "AbortError") fill(place, notice("bad", error.message));
  }
}

/** A button that ignores clicks while `action` runs. Disabling it would lose the keyboard's focus. */
export function button(selector, label, place, action) {
  const element = h(selector, label);
  element.onclick = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    await attempt(place, action);
    element.ariaBusy = null;
  };
  return element;
}

/** A bar that fills in this time. */
export function countdown(seconds) {
  const bar = h("i");
  bar.animate({ scale: ["0 1", "1 1"] }, { duration: 1000 * seconds, fill: "forwards" });
  return h("div.bar", bar);
}

/** A bar, and a function that sets it to a level in dBFS. */
export function levelMeter(label) {
  const bar = h("i");
  const element = h(
    "div.bar.level",
    { role: "meter", "aria-label": label, "aria-valuemin": -80, "aria-valuemax": 0 },
    bar,
  );
  const set = (level) => {
    element.ariaValueNow = Math.max(level ?? -80, -80);
    bar.style.scale = `${1 + element.ariaValueNow / 80} 1`;
  };
  return [element, set];
}

let groups = 0;

/** Radio buttons drawn as one control. `options` maps values to labels, and the first is chosen. */
export function choice(label, options, onchange) {
  const name = `choice-${++groups}`;
  const radios = Object.entries(options).map(([value, text], index) =>
    h(
      "label",
      h("input", { type: "radio", name, value, checked: !index, onchange: () => onchange(value) }),
      text,
    ),
  );
  return h("div.choice", { role: "radiogroup", "aria-label": label }, radios);
}
