// Editing a device's commands, trying them, and enrolling a phrase. The device checks and keeps them.

import { fill, h, icon } from "../lib/dom.js";
import { on, post, state } from "../lib/server.js";
import { attempt, button, card, loading, notice, outcome } from "../parts/common.js";
import { reachable } from "../parts/device.js";
import { entryRow } from "../parts/entries.js";

const CHECK_DELAY_MS = 400;
const TAKES = { least: 3, best: 5, most: 8 };
const EXAMPLE = `wake = "computer"

[intents]
Light = "{state}"
Stop = "stop"

[slots]
state = { on = "ON", off = "OFF" }
`;

const drafts = new Map(); // by device: the text that is not applied yet, and the version that it was made from

addEventListener("beforeunload", (event) => drafts.size && event.preventDefault());

export function commands(signal, id) {
  const { element, check } = editor(signal, id);
  return h("div.columns", element, h("div.stack", trial(signal, id), enrolment(signal, id, check)));
}

function editor(signal, id) {
  const area = h("textarea", {
    "aria-label": "Commands",
    spellcheck: "false",
    autocapitalize: "off",
    wrap: "off",
    rows: 16,
    disabled: true,
  });
  const [verdict, said, progress] = [outcome(), outcome(), h("small")];
  let base; // the device's version: its text and revision
  let timer;
  let checking = false;

  function adopt(version, text = version.text || EXAMPLE) {
    [base, area.value, area.disabled] = [version, text, false];
    fill(said);
    edited();
  }

  function edited() {
    const changed = area.value !== base.text;
    if (changed && area.value !== EXAMPLE) drafts.set(id, { base, text: area.value });
    else drafts.delete(id);
    progress.textContent = !base.text
      ? "An example: the device has no commands yet"
      : changed
        ? "Not applied yet"
        : "As on the device";
    clearTimeout(timer);
    timer = setTimeout(check, CHECK_DELAY_MS);
  }

  /** One check at a time, as a small device is slow. */
  async function check() {
    if (checking || !base) return;
    checking = true;
    const text = area.value;
    const shown = await post(`devices/${id}/check`, { text }, signal).then(passed, failed);
    checking = false;
    if (text === area.value) fill(verdict, shown);
    else if (!signal.aborted) check();
  }

  function passed({ intents, warnings }) {
    area.ariaInvalid = null;
    const count = `No errors. ${intents.length} intent${intents.length === 1 ? "" : "s"}.`;
    return [notice("good", count), warnings.map((warning) => notice("warn", warning))];
  }

  function failed({ message }) {
    area.ariaInvalid = "true";
    const line = Number(message.match(/\bline (\d+)/)?.[1]);
    return notice(
      "bad",
      message,
      line > 0 && h("button.small", { onclick: () => selectLine(area, line) }, `Go to line ${line}`),
    );
  }

  async function apply(revision) {
    const text = area.value;
    const { applied, ...version } = await post(`devices/${id}/apply`, { text, revision });
    if (applied) {
      adopt(version, area.value);
      return fill(said, notice("good", "Applied. Say one to try it."));
    }
    const keep = h("button.small", { onclick: () => adopt(version) }, "Keep theirs");
    const replace = button("button.small", "Replace it with mine", said, () => apply(version.revision));
    const message =
      "someone else has changed the commands, so yours were not applied: this is what the device has now";
    fill(said, notice("warn", message, h("pre", version.text), h("div.row", keep, replace)));
  }

  function displaced(text) {
    const restore = h("button.small", { onclick: () => adopt(base, text) }, "Put these in the editor");
    return notice(
      "warn",
      "these were applied here before commands.file was edited: apply the ones to keep",
      h("pre", text),
      restore,
    );
  }

  const fetchVersion = () => post(`devices/${id}/commands`, {}, signal);
  const load = () =>
    attempt(said, async () => {
      fill(said, loading("Asking the device"));
      const draft = drafts.get(id);
      adopt(draft?.base ?? (await fetchVersion()), draft?.text);
      fill(said, base.displaced != null && displaced(base.displaced));
    });
  let wasReachable = reachable(state.devices.get(id));
  on("change", signal, () => {
    if (wasReachable !== (wasReachable = reachable(state.devices.get(id))) && wasReachable) load();
  });
  area.oninput = () => {
    fill(said);
    edited();
  };
  load();

  const actions = h(
    "div.row",
    button("button.primary", "Apply", said, () => (base ? apply(base.revision) : load())),
    button("button", "Revert", said, async () => {
      if (!drafts.has(id) || confirm("Discard your changes?")) adopt(await fetchVersion());
    }),
  );
  const syntax = h(
    "small",
    h("code", "(this | that)"),
    " is a choice, ",
    h("code", "[this]"),
    " is optional, and ",
    h("code", "{name}"),
    " is a slot.",
  );
  return {
    check,
    element: card(null, h("div.spread", h("h2", "Phrases"), progress), area, syntax, verdict, actions, said),
  };
}

function selectLine(area, number) {
  const lines = area.value.split("\n");
  const end = lines.slice(0, number).join("\n").length;
  area.setSelectionRange(end - (lines[number - 1] ?? "").length, end);
  area.focus();
}

function trial(signal, id) {
  const list = h("ul.entries", { "aria-live": "polite" });
  on("entry", signal, (entry) => {
    if (entry.device !== id || entry.kind === "utterance") return;
    list.prepend(entryRow(entry));
    list.children[4]?.remove();
  });
  return card(
    "Try one",
    h("p.muted", "Say an applied command to the device. What it understood shows here."),
    list,
  );
}

function enrolment(signal, id, onEnrolled) {
  const phrase = h("input", {
    type: "text",
    placeholder: "Licht an",
    "aria-label": "The phrase to enrol",
    maxlength: 100,
  });
  const [list, said, actions] = [h("ul.entries"), outcome(), h("div.row")];
  let takes = null; // the ids of the utterances heard so far; null unless it is listening

  const start = button("button", [icon("microphone"), "Start"], said, () => {
    const device = state.devices.get(id);
    if (!phrase.value.trim()) throw new Error("type the phrase first");
    if (device.muted) throw new Error("the device is muted: unmute it first");
    if (device.audio === "off")
      throw new Error('this device sends no sound: set mqtt.audio = "voice" in its settings');
    draw(new Set());
  });
  const cancel = h("button", { onclick: () => draw(null) }, "Cancel");
  const enrol = button("button.primary", "Enrol", said, async () => {
    if (takes.size < TAKES.least)
      throw new Error(`it needs at least ${TAKES.least} takes: say the phrase again`);
    fill(said, loading("Enrolling"));
    const done = await post(`devices/${id}/enrol`, { phrase: phrase.value, entries: [...takes] });
    draw(null);
    fill(
      said,
      notice("good", `Enrolled “${done.words}” from ${done.takes} takes. You can now write it in a phrase.`),
    );
    onEnrolled();
  });

  function draw(next) {
    const hadFocus = actions.contains(document.activeElement);
    takes = next;
    fill(list);
    fill(said, takes && loading(`Say it ${TAKES.best} times, with a pause of two seconds after each`));
    fill(actions, takes ? [enrol, cancel] : start);
    if (hadFocus) actions.firstChild.focus();
  }

  on("entry", signal, (entry) => {
    if (!takes || takes.size >= TAKES.most || entry.device !== id || entry.kind !== "utterance") return;
    const remove = () => takes.delete(entry.id) && row.remove();
    const row = entryRow(entry, said, {
      action: h("button.round", { "aria-label": "Leave out", onclick: remove }, icon("close")),
    });
    takes.add(entry.id);
    list.append(row);
  });
  draw(null);
  const advice = "For a name, or another language. Do it in a quiet room.";
  return card("Enrol a phrase", h("p.muted", advice), phrase, list, said, actions);
}
