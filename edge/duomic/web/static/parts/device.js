// A device's state in words.

import { h } from "../lib/dom.js";
import { send, state } from "../lib/server.js";
import { button, notice, outcome } from "./common.js";

const GRADES = {
  failed: ["bad", "No audio"],
  offline: ["off", "Offline"],
  degraded: ["warn", "Needs attention"],
  unknown: ["off", "Unknown"],
  ok: ["good", "Healthy"],
};
const BACKGROUNDS = new Map([
  ["quiet", ["moon", "Quiet"]],
  ["speech", ["tv", "Talk in the background"]],
  ["music", ["music", "Music in the background"]],
  ["noise", ["wave", "Noise in the background"]],
]);

export const nameOf = (device) => device.name || device.id;
export const isTv = (place) => /^tv\b/i.test(place ?? "");
export const reachable = (device) => Boolean(device?.online && !state.problem);
export const gradeOf = (device) =>
  state.problem ? "unknown" : device.online ? (device.health ?? "unknown") : "offline";

/** The lowest is the most urgent. */
export const urgency = (device) => Object.keys(GRADES).indexOf(gradeOf(device));

export const badgesOf = (device) => [
  GRADES[gradeOf(device)],
  ...(device.muted ? [["bad", "Muted"]] : []),
  ...(device.sharing && reachable(device) ? [["share", "Sending its microphones"]] : []),
];

export const badges = (list) => list.map(([tone, text]) => h(`span.badge.${tone}`, text));

/** An icon's name and a few words. */
export function hearing(device) {
  if (!reachable(device)) return ["plug", "Not connected"];
  if (device.muted)
    return ["muted", device.muted_by === "button" ? "Muted with its button" : "Hears nothing"];
  if (device.health === "failed") return ["alert", "Hears nothing"];
  if (device.voice) return ["person", "A voice"];
  if (isTv(device.sounding)) return ["tv", "The TV, as background"];
  return BACKGROUNDS.get(device.background ?? "quiet") ?? ["wave", `Background: ${device.background}`];
}

/** What `problems` takes. */
export const troubleOf = (device) => ({
  id: device.id,
  grade: gradeOf(device),
  messages: reachable(device) ? Object.values(device.problems ?? {}) : [],
});

export function problems({ id, grade, messages }) {
  if (grade !== "offline")
    return messages.map((message) => notice(grade === "failed" ? "bad" : "warn", message));
  const said = outcome();
  const remove = button("button.small", "Delete this device", said, async () => {
    if (confirm(`Delete ${id} from the broker and from Home Assistant? It returns if it connects again.`)) {
      await send("DELETE", `devices/${id}`);
    }
  });
  return [
    notice("info", "it is not connected: check its power and network, or run `duomic doctor` on it", remove),
    said,
  ];
}
