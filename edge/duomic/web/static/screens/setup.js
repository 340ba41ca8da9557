// A guided minute, and then what to change.

import { fill, h, icon } from "../lib/dom.js";
import { get, post, state } from "../lib/server.js";
import { button, card, countdown, loading, notice, outcome } from "../parts/common.js";
import { dial } from "../parts/dial.js";

const STEPS = [
  ["quiet", "moon", "Be quiet", "Switch off the TV and any music, and keep still."],
  ["tv", "tv", "Play the TV", "Find a programme with talk, as loud as usual. Say nothing."],
  [
    "voice",
    "person",
    "Speak from the sofa",
    "Pause the TV. Sit where you usually do, and read this page aloud.",
  ],
];

export function setup(signal, id) {
  const element = h("div.stack");
  let measured;

  function begin() {
    measured = {};
    ask(0);
  }

  function ask(current) {
    const said = outcome();
    const [name] = STEPS[current];
    const next = () => (current + 1 < STEPS.length ? ask(current + 1) : conclude());
    const listen = button("button.primary", [icon("microphone"), "Listen"], said, async () => {
      const seconds = (await get("setup"))[name];
      fill(said, loading(`Listening for ${seconds} seconds`), countdown(seconds + 0.5));
      measured[name] = await post(`devices/${id}/setup/${name}`, {}, signal);
      await next();
    });
    const skip = name === "tv" && button("button", "There is no TV", said, () => listen.ariaBusy || next());
    const steps = STEPS.map(([, symbol, title, advice], index) =>
      h(
        index < current ? "li.done" : "li",
        { "aria-current": index === current && "step" },
        icon(index < current ? "check" : symbol),
        h(
          "div",
          h("strong", title),
          h("p.muted", advice),
          index === current && [h("div.row", listen, skip), said],
        ),
      ),
    );
    const advice = "Three short recordings show whether the device is well placed. It takes a minute.";
    fill(element, card("Set-up check", h("p.muted", advice), h("ol.steps", steps)));
    if (current) listen.focus();
  }

  async function conclude() {
    const findings = await post("setup", measured, signal);
    const changes = findings.filter((finding) => !finding.good).length;
    const [picture, point] = dial({ voice: "You", tv: "The TV" });
    point(measured.voice.direction_deg, measured.tv?.direction_deg);
    const again = h("button", { onclick: begin }, "Check again");
    const title = ["Nothing to change", "One thing to change"][changes] ?? `${changes} things to change`;
    const legend = h("p.legend", h("span.voice", "You"), measured.tv && h("span.tv", "The TV"));
    fill(
      element,
      h(
        "div.columns",
        card(title, h("ul.findings", findings.map(row)), h("div.row", again)),
        card("As the device hears it", picture, legend),
      ),
    );
    again.focus();
  }

  function row({ good, title, advice, gain_change_db: change }) {
    const text = h(
      "div",
      h("strong", title),
      advice && h("p.muted", advice),
      change != null && gainFix(change),
    );
    return h(good ? "li.done" : "li.todo", icon(good ? "check" : "alert"), text);
  }

  function gainFix(change) {
    const { gain_db: now, gain_range_db: range } = state.devices.get(id) ?? {};
    if (!range) return h("p.muted", "duomic does not know this card's gain control, so use alsamixer.");
    const gain = Math.min(Math.max(now + change, range[0]), range[1]);
    if (gain === now) return h("p.muted", "The gain is at its limit, so move the device instead.");
    const said = outcome();
    const apply = button("button.small", `Set the gain to ${gain} dB`, said, async () => {
      await post(`devices/${id}/set/gain`, String(gain));
      fill(said, notice("good", "Set. Check again to confirm it."));
    });
    return [h("div.row", apply), said];
  }

  begin();
  return element;
}
