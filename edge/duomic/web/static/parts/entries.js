// One row for each entry of the history.

import { fill, h, icon } from "../lib/dom.js";
import { send, state } from "../lib/server.js";
import { button } from "./common.js";
import { nameOf } from "./device.js";

const FIXES = new Map([
  ["no wake word", "Say the wake word first."],
  ["no command", "Say the command within two seconds of the wake word."],
  ["too quiet", "Speak up, or run the set-up check."],
  ["too long", "Say one command, and then stop."],
  ["not a command", "If you meant it, add the phrase under Commands."],
  ["unsure", "Say it again. If it is often missed, enrol the phrase."],
  ["unsure slot", "Two of the slot's values sound alike: rename one."],
]);

const percent = (share) => share != null && `${Math.round(100 * share)}% sure`;

// Each gives an icon's name, a title, and details.
const KINDS = {
  wake: (entry) => [
    "spark",
    "Woke",
    entry.word && `“${entry.word.replaceAll("_", " ")}”`,
    percent(entry.probability),
  ],
  intent: (entry) => [
    "check",
    [
      entry.event_type,
      Object.entries(entry.slots ?? {}).map(([slot, value]) => h("code", `${slot}: ${value}`)),
    ],
    `“${entry.text}”`,
    percent(entry.confidence),
  ],
  miss: (entry) => [
    "question",
    [`Missed: ${entry.reason}`, entry.slot ? h("code", entry.slot) : null],
    entry.nearest && `Nearest: “${entry.nearest}”`,
    FIXES.get(entry.reason),
  ],
  utterance: (entry) => ["wave", "Speech", `${entry.seconds.toFixed(1)} s`],
};

/** If it cannot be played, `place` says why. */
export function entryRow(entry, place, { named = false, action = null } = {}) {
  const [symbol, title, ...details] = KINDS[entry.kind](entry);
  const where = named && nameOf(state.devices.get(entry.device) ?? { id: entry.device });
  const when = new Date(1000 * entry.time);
  return h(
    `li.entry.${entry.kind}`,
    icon(symbol),
    h("div", h("strong", title), h("small", [where, ...details].filter(Boolean).join(" · "))),
    entry.kind === "utterance" && playButton(entry, place),
    action ?? h("time", { title: when.toLocaleString() }, when.toLocaleTimeString()),
  );
}

const speaker = new Audio();
let sounding = null; // the button whose utterance plays

function playButton(entry, place) {
  const element = button("button.round", null, place, async () => {
    const again = sounding === element;
    stop();
    if (again) return;
    speaker.src = URL.createObjectURL(await (await send("GET", `history/${entry.id}`)).blob());
    await speaker.play();
    label((sounding = element), "pause", "Stop");
  });
  return label(element, "play", "Play");
}

function label(element, symbol, text) {
  element.ariaLabel = text;
  return fill(element, icon(symbol));
}

function stop() {
  speaker.pause();
  URL.revokeObjectURL(speaker.src);
  if (sounding) label(sounding, "play", "Play");
  sounding = null;
}

speaker.onended = stop;
addEventListener("hashchange", stop);
