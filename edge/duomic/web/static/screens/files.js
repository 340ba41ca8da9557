// A recording of the user's, cleaned on this computer.

import { fill, h, icon } from "../lib/dom.js";
import { send } from "../lib/server.js";
import { attempt, loading, outcome } from "../parts/common.js";
import { playerPlace } from "../parts/player.js";

export function files(signal) {
  const [said, place] = [outcome(), playerPlace(signal)];
  const picker = h("input", { type: "file", onchange: () => clean(picker.files[0]) });
  const tv = h("input", { type: "checkbox", role: "switch", onchange: () => clean(chosen) });
  const zone = h(
    "label.drop",
    picker,
    icon("upload"),
    h("strong", "Drop a recording here, or choose one"),
    h("small", "Sound or video, up to 10 minutes. Two microphones work best."),
  );
  let chosen;
  let upload = new AbortController();

  function clean(file) {
    if (!(chosen = file)) return;
    upload.abort();
    upload = new AbortController();
    place.pause();
    attempt(said, async () => {
      fill(said, loading(`Cleaning ${file.name}`));
      const query = { name: file.name, ...(tv.checked && { tv: "" }) };
      const response = await send("POST", "files", {
        query,
        body: file,
        signal: AbortSignal.any([signal, upload.signal]),
      });
      await place.show(response, file.name, file.name.replace(/\.\w+$/, ""));
      fill(said);
    });
  }

  for (const type of ["dragover", "dragleave", "drop"]) {
    const listener = (event) => {
      event.preventDefault();
      zone.classList.toggle("over", type === "dragover");
      if (type === "drop" && event.dataTransfer.files.length) clean(event.dataTransfer.files[0]);
    };
    addEventListener(type, listener, { signal });
  }
  const hint = h(
    "label.control",
    h(
      "div",
      h("strong", "A TV is playing in it"),
      h("small", "Nonstop talk is background, even if nobody talks over it"),
    ),
    tv,
  );
  return [h("h1", "Files"), h("section.card", zone, hint, said), place.element];
}
