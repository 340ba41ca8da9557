// Recent wakes, intents, misses and utterances, of one device or of all.

import { fill, h } from "../lib/dom.js";
import { get, on, send, state } from "../lib/server.js";
import { attempt, button, card, choice, empty, loading, outcome } from "../parts/common.js";
import { entryRow } from "../parts/entries.js";

const MAX_ROWS = 300;

export function history(signal, id) {
  const query = id ? { device: id } : {};
  const [list, said] = [h("ul.entries"), outcome()];
  const rows = new Map(); // by the entry's id, which rises with time

  // The stored entries and the feed's come in either order, and may overlap.
  function add(entry) {
    if (rows.has(entry.id) || (id && entry.device !== id)) return;
    const older = Math.max(...[...rows.keys()].filter((other) => other < entry.id));
    rows.set(entry.id, list.insertBefore(entryRow(entry, said, { named: !id }), rows.get(older) ?? null));
    if (rows.size > MAX_ROWS) remove(Math.min(...rows.keys()));
  }
  function remove(entry) {
    rows.get(entry).remove();
    rows.delete(entry);
  }
  const removeAll = () => [...rows.keys()].forEach(remove);
  const load = () =>
    attempt(said, async () => {
      removeAll();
      fill(said, loading("Loading"));
      (await get("history", query)).forEach(add);
      fill(said);
    });
  const clear = button("button.small", "Clear", said, async () => {
    await send("DELETE", "history", { query });
    removeAll();
  });
  on("entry", signal, add);
  on("reconnect", signal, load);
  load();

  const kinds = { all: "All", requests: "Requests", misses: "Misses", speech: "Speech" };
  const sound =
    state.devices.get(id)?.audio === "off"
      ? "This device sends no sound or misses, as its mqtt.audio is off."
      : "Speech is listed if the device sends utterances and this account may read them.";
  return card(
    null,
    h(
      "div.row",
      choice("Show", kinds, (kind) => (list.dataset.show = kind)),
    ),
    said,
    list,
    empty("wave", "Nothing yet", "Speak to a device, and it shows here at once."),
    h("div.lead", h("div", h("small", `Kept in memory, until duomic web stops. ${sound}`)), clear),
  );
}
