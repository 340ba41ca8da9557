// One device: its name, its problems, and a tab for each thing to do with it.

import { h, view } from "../lib/dom.js";
import { on, state } from "../lib/server.js";
import { empty, loading } from "../parts/common.js";
import { badges, badgesOf, nameOf, problems, troubleOf } from "../parts/device.js";
import { commands } from "./commands.js";
import { difference } from "./difference.js";
import { history } from "./history.js";
import { live } from "./live.js";
import { setup } from "./setup.js";

const TABS = new Map([
  ["live", ["Live", live]],
  ["hear", ["Hear the difference", difference]],
  ["history", ["History", history]],
  ["commands", ["Commands", commands]],
  ["setup", ["Set-up check", setup]],
]);

export function device(signal, id, asked) {
  const tab = TABS.has(asked) ? asked : "live";
  const [title, marks, trouble, absent] = [h("h1"), h("div.badges"), h("div.problems"), h("div")];
  const links = [...TABS].map(([name, [label]]) =>
    h("a", { href: `#/devices/${id}/${name}`, "aria-current": name === tab && "page" }, label),
  );
  const page = h(
    "div.stack",
    h("div.heading", title, marks),
    h("nav.tabs", { "aria-label": "This device" }, links),
    trouble,
  );
  const [showTitle, showBadges, showProblems] = [
    view(title, String),
    view(marks, badges),
    view(trouble, problems),
  ];
  const showAbsent = view(absent, (why) => why && ABSENT[why]());
  let opened = false;

  function update() {
    const found = state.devices.get(id);
    page.hidden = !found;
    showAbsent(found ? null : state.loaded && !state.problem ? "unknown" : "loading");
    if (!found) return;
    showTitle(nameOf(found));
    showBadges(badgesOf(found));
    showProblems(troubleOf(found));
    if (!opened) page.append(TABS.get(tab)[1](signal, id));
    opened = true;
  }

  on("change", signal, update);
  update();
  return [page, absent];
}

const ABSENT = {
  loading: () => loading("Looking for the device"),
  unknown: () =>
    empty(
      "plug",
      "No such device",
      "It appears here when it connects.",
      h("a.button", { href: "#/devices" }, "All devices"),
    ),
};
