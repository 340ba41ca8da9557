// What a device hears now, and its controls.

import { fill, h, icon, view } from "../lib/dom.js";
import { on, post, show, state } from "../lib/server.js";
import { attempt, button, card, levelMeter, notice, outcome } from "../parts/common.js";
import { hearing, isTv, reachable } from "../parts/device.js";
import { dial } from "../parts/dial.js";
import { Spectrograms } from "../parts/spectrogram.js";

const COLUMNS = 375; // 12 s

export function live(signal, id) {
  const set = (control, value) => post(`devices/${id}/set/${control}`, String(value));
  const parts = [picture(signal), direction(), room(set), controls(set)];
  const update = () => state.devices.has(id) && parts.forEach((part) => part.update(state.devices.get(id)));
  on("change", signal, update);
  update();
  show({ readings: [id], spectrogram: id });
  return h(
    "div.live",
    parts.map((part) => part.element),
  );
}

function picture(signal) {
  const spectrograms = new Spectrograms(COLUMNS);
  const [why, lowered] = [h("div"), h("small")];
  const showWhy = view(why, (refusal) => refusal && notice("info", refusal));
  on("columns", signal, (columns) => spectrograms.append(columns));
  return {
    element: card(null, h("div.spread", h("h2", "The last 12 seconds"), lowered), spectrograms.element, why),
    update(device) {
      const active = reachable(device) && !device.muted;
      if (!active) spectrograms.clear();
      showWhy(active ? state.refusal : null);
      lowered.textContent =
        active && device.reduction_db >= 1
          ? `Background lowered by ${Math.round(device.reduction_db)} dB`
          : "";
    },
  };
}

function direction() {
  const [picture, point] = dial({ voice: "The voice" });
  const [heard, bearing] = [h("p.hearing"), h("small.bearing")];
  const showHeard = view(heard, ([symbol, text]) => [icon(symbol), text]);
  const levels = ["Left", "Right"].map((side) => [side, ...levelMeter(`${side} microphone`), h("span")]);
  const rows = levels.map(([side, meter, , figure]) => [h("span", side), meter, figure]);
  const element = card(
    null,
    h("div.spread", h("h2", "Direction"), heard),
    picture,
    bearing,
    h("div.levels", rows),
  );
  return {
    element,
    update(device) {
      const active = reachable(device);
      showHeard(hearing(device));
      const degrees = active ? device.direction : null;
      point(degrees);
      bearing.textContent =
        degrees == null
          ? "No voice"
          : `${device.voice ? "The voice is" : "The last voice was"} at ${degrees}°`;
      element.classList.toggle("speaking", active && Boolean(device.voice));
      levels.forEach(([, , setLevel, figure], channel) => {
        const level = active ? device.levels_db?.[channel] : null;
        setLevel(level);
        figure.textContent = level == null ? "–" : `${Math.round(level)} dB`;
      });
    },
  };
}

function room(set) {
  const [list, said] = [h("ul.places"), outcome()];
  const showPlaces = view(list, ({ places, sounding, hidden }) => {
    if (!places.length)
      return h(
        "li.muted",
        hidden
          ? "Not shown while muted."
          : "None yet. Let the TV talk alone for five seconds, and press “This is the TV”.",
      );
    return places.map((name) =>
      h(
        name === sounding ? "li.sounding" : "li",
        icon(isTv(name) ? "tv" : "wave"),
        h("strong", name),
        h("small", name === sounding ? "Sounding" : "Silent"),
      ),
    );
  });
  const actions = h(
    "fieldset.row",
    button("button.small", [icon("tv"), "This is the TV"], said, async () => {
      await set("room", "tv");
      fill(said, notice("good", "Its place is remembered."));
    }),
    button("button.small", "Forget the room", said, async () => {
      if (!confirm("Forget every place that this device has learnt?")) return;
      await set("room", "forget");
      fill(said, notice("good", "Forgotten."));
    }),
  );
  const element = card(
    "Known places",
    h("p.muted", "Sound from a known place is background, whatever it plays."),
    list,
    actions,
    said,
  );
  return {
    element,
    update(device) {
      element.hidden = !("places" in device);
      actions.disabled = !reachable(device);
      showPlaces({
        places: device.places ?? [],
        sounding: reachable(device) && device.sounding,
        hidden: device.muted,
      });
    },
  };
}

function controls(set) {
  const said = outcome();
  let latest;

  /** An input shows the device's value, except while it is being changed. */
  function control(name, label, hint, attributes, valueOf, format) {
    const input = h("input", { ...attributes, "aria-label": label });
    const [figure, isSwitch] = [h("span.figure"), attributes.type === "checkbox"];
    let editing = false;
    let sent = 0;
    const update = () => {
      if (!editing) input[isSwitch ? "checked" : "value"] = valueOf(latest);
      if (format) figure.textContent = format(input.valueAsNumber);
    };
    input.oninput = () => update((editing = true));
    input.onchange = async () => {
      const turn = ++sent;
      await attempt(said, () => set(name, isSwitch ? input.checked : input.value));
      // The status follows the answer, so a success waits for it.
      setTimeout(() => turn === sent && update((editing = false)), said.hasChildNodes() ? 0 : 1500);
    };
    return {
      input,
      update,
      element: h("label.control", h("div", h("strong", label), h("small", hint)), format && figure, input),
    };
  }

  const toggle = { type: "checkbox", role: "switch" };
  const gain = control(
    "gain",
    "Gain",
    "Of both microphones",
    { type: "range", step: 0.5 },
    (device) => device.gain_db,
    (db) => `${db} dB`,
  );
  const all = [
    control("mute", "Mute", "No sound or words leave the device", toggle, (device) => device.muted),
    control(
      "tv",
      "A TV is playing",
      "For an hour, nonstop talk is background",
      toggle,
      (device) => device.tv,
    ),
    control(
      "strength",
      "Strength",
      "At 0, the bare microphone",
      { type: "range", max: 1, step: 0.05 },
      (device) => device.strength,
      (share) => `${Math.round(100 * share)}%`,
    ),
    gain,
  ];
  const fields = h(
    "fieldset.controls",
    all.map((each) => each.element),
  );
  return {
    element: card("Controls", fields, said),
    update(device) {
      latest = device;
      fields.disabled = !reachable(device);
      gain.element.hidden = !device.gain_range_db;
      [gain.input.min, gain.input.max] = device.gain_range_db ?? [0, 0];
      for (const each of all) each.update();
    },
  };
}
