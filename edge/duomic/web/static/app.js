// Shows the screen that the address names. A screen is a function of a signal, which aborts when it is left.

import { fill, h, view } from "./lib/dom.js";
import { connect, on, show, state } from "./lib/server.js";
import { notice } from "./parts/common.js";
import { device } from "./screens/device.js";
import { files } from "./screens/files.js";
import { fleet } from "./screens/fleet.js";
import { history } from "./screens/history.js";

const SECTIONS = new Map([
  ["devices", ["Devices", (signal, id, tab) => (id ? device(signal, id, tab) : fleet(signal))]],
  ["history", ["History", (signal) => [h("h1", "History"), history(signal)]]],
  ["files", ["Files", files]],
]);

const links = [...SECTIONS].map(([name, [label]]) => h("a", { href: `#/${name}` }, label));
let leave = new AbortController();

function route(event) {
  const [, asked, ...rest] = location.hash.split("/");
  const section = SECTIONS.has(asked) ? asked : "devices";
  const [label, screen] = SECTIONS.get(section);
  const main = document.querySelector("main");
  const hadFocus = main.contains(document.activeElement);
  leave.abort();
  leave = new AbortController();
  show({});
  document.title = `${label} · duomic`;
  for (const link of links) link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  fill(main, screen(leave.signal, ...rest));
  if (event && hadFocus) main.querySelector("[aria-current]")?.focus();
}

const showProblem = view(
  document.querySelector("#connection"),
  (problem) => problem && notice("bad", problem, h("p.loading", "Trying again")),
);

fill(document.querySelector("header nav"), links);
on("change", undefined, () => showProblem(state.problem));
addEventListener("hashchange", route);
route();
connect();
