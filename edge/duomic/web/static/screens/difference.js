// Ten seconds from a device, before and after cleaning.

import { fill, h, icon } from "../lib/dom.js";
import { send } from "../lib/server.js";
import { button, card, countdown, loading, outcome } from "../parts/common.js";
import { playerPlace } from "../parts/player.js";

export function difference(signal, id) {
  const [said, place] = [outcome(), playerPlace(signal)];
  const record = button("button.primary", [icon("microphone"), "Record ten seconds"], said, async () => {
    place.pause();
    fill(said, loading("Recording: speak now"), countdown(10.5));
    const response = await send("POST", `devices/${id}/recording`, { signal });
    await place.show(response, `Recorded at ${new Date().toLocaleTimeString()}`, id);
    fill(said);
  });
  const advice =
    "Play the TV or some music, and talk over it. The LEDs are purple while the microphones are sent. Nothing is saved unless you download it.";
  return h(
    "div.stack",
    card(null, h("div.lead", h("div", h("h2", "Hear the difference"), h("p.muted", advice)), record), said),
    place.element,
  );
}
