// Every device, the most urgent first. Only the cards that change are redrawn.

import { fill, h, icon, view } from "../lib/dom.js";
import { on, show, state } from "../lib/server.js";
import { empty, levelMeter, loading } from "../parts/common.js";
import {
  badges,
  badgesOf,
  gradeOf,
  hearing,
  nameOf,
  problems,
  reachable,
  troubleOf,
  urgency,
} from "../parts/device.js";

const MAX_READINGS = 50; // the server's limit
const SEARCH_FROM = 7; // devices
const collator = new Intl.Collator(undefined, { numeric: true });

export function fleet(signal) {
  const cards = new Map();
  const inView = new Set();
  const list = h("ul.fleet");
  const summary = h("p.muted");
  const note = h("div");
  const search = h("input", {
    type: "search",
    placeholder: "Find a device",
    "aria-label": "Find a device",
    oninput: arrange,
  });
  const showNote = view(note, (kind) => kind && NOTES[kind]());
  const observer = new IntersectionObserver((changes) => {
    for (const { target, isIntersecting } of changes)
      inView[isIntersecting ? "add" : "delete"](target.dataset.id);
    show({ readings: [...inView].slice(0, MAX_READINGS) });
  });

  function update(ids) {
    for (const id of ids) {
      if (state.devices.has(id)) {
        if (!cards.has(id)) observer.observe(cards.set(id, deviceCard(id)).get(id).element);
        cards.get(id).update(state.devices.get(id));
      } else if (cards.has(id)) {
        observer.unobserve(cards.get(id).element);
        for (const held of [cards, inView]) held.delete(id);
      }
    }
    arrange();
  }

  function arrange() {
    const devices = [...state.devices.values()];
    const wanted = search.value.trim().toLowerCase();
    const shown = devices
      .filter((device) => `${device.id} ${nameOf(device)}`.toLowerCase().includes(wanted))
      .sort((a, b) => urgency(a) - urgency(b) || collator.compare(nameOf(a), nameOf(b)))
      .map((device) => cards.get(device.id).element);
    if (
      shown.length !== list.children.length ||
      shown.some((element, index) => element !== list.children[index])
    ) {
      const focused = document.activeElement;
      fill(list, shown);
      focused.focus({ preventScroll: true });
    }
    const healthy = devices.filter((device) => gradeOf(device) === "ok").length;
    summary.textContent = devices.length && !state.problem ? `${healthy} of ${devices.length} healthy` : "";
    search.hidden = devices.length < SEARCH_FROM && !wanted;
    showNote(
      !state.loaded ? "loading" : shown.length ? null : wanted ? "unmatched" : state.problem ? null : "none",
    );
  }

  on("change", signal, update);
  signal.addEventListener("abort", () => observer.disconnect());
  update(state.devices.keys());
  return [h("div.heading", h("h1", "Devices"), summary, search), list, note];
}

const NOTES = {
  loading: () => loading("Looking for devices"),
  unmatched: () => empty("question", "No device matches", "Try part of its name or id."),
  none: () =>
    empty("microphone", "No devices yet", [
      "Give a device this broker in the [mqtt] table of its settings, and it appears here. ",
      "If one has it already, check that this account may read duomic/# in the broker's ACL.",
    ]),
};

function deviceCard(id) {
  const [title, detail, marks, heard, trouble] = [
    h("a", { href: `#/devices/${id}` }),
    h("small"),
    h("div.badges"),
    h("p.hearing"),
    h("div.problems"),
  ];
  const [meter, setLevel] = levelMeter("Level");
  const element = h(
    "li.card",
    { "data-id": id },
    h("div.spread", h("div", h("h2", title), detail), marks),
    heard,
    meter,
    trouble,
  );
  const views = [
    [view(title, String), nameOf],
    [
      view(detail, String),
      (device) =>
        [device.name && id, device.versions?.duomic && `version ${device.versions.duomic}`]
          .filter(Boolean)
          .join(" · "),
    ],
    [view(marks, badges), badgesOf],
    [view(heard, ([symbol, text]) => [icon(symbol), text]), hearing],
    [view(trouble, problems), troubleOf],
  ];
  function update(device) {
    for (const [showPart, valueOf] of views) showPart(valueOf(device));
    element.classList.toggle("speaking", reachable(device) && Boolean(device.voice));
    setLevel(reachable(device) && device.health !== "failed" ? device.levels_db?.[0] : null);
  }
  return { element, update };
}
