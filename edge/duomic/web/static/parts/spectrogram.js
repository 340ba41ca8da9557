// Two spectrograms, before and after cleaning. The bytes are duomic.dsp.spectrogram's: (columns, 2, BANDS).

import { h } from "../lib/dom.js";

export const COLUMN_BYTES = 2 * 64;
const BANDS = COLUMN_BYTES / 2;
const RANGE = 110; // of the colours, in steps of 0.5 dB
const QUIETEST_TOP = 120; // -40 dBFS, so that a silent room looks silent
const TRACKS = [
  ["before", "Before", "the microphone", ["#0d1319", "#33222a", "#93452c", "#f09a3e", "#fff3d1"]],
  ["after", "After", "what is passed on", ["#0d1319", "#11303c", "#11777a", "#3fd6bd", "#ebfff7"]],
];

export class Spectrograms {
  #top = QUIETEST_TOP;
  #tracks = TRACKS.map(([name, title, meaning, colours]) => {
    const canvas = h("canvas", { height: BANDS, role: "img", "aria-label": `Spectrogram of ${meaning}` });
    const figure = h(`figure.${name}`, canvas, h("figcaption", h("strong", title), ` · ${meaning}`));
    return { figure, context: canvas.getContext("2d"), palette: palette(colours) };
  });
  element = h(
    "div.spectrograms",
    this.#tracks.map((track) => track.figure),
  );

  constructor(columns) {
    for (const { context } of this.#tracks) context.canvas.width = columns;
  }

  /** Scroll left, and draw these columns at the right. Both pictures share one scale. */
  append(bytes) {
    const columns = Math.floor(bytes.length / COLUMN_BYTES);
    if (!columns) return;
    this.#top = bytes.reduce(
      (top, level) => Math.max(top, level - 10),
      Math.max(this.#top - 0.02 * columns, QUIETEST_TOP),
    );
    const floor = Math.round(this.#top) - RANGE;
    this.#tracks.forEach(({ context, palette }, track) => {
      const image = new ImageData(columns, BANDS);
      const pixels = new Uint32Array(image.data.buffer);
      for (let x = 0; x < columns; x++) {
        for (let band = 0; band < BANDS; band++) {
          const tilt = Math.round(band * 0.45); // speech falls towards the treble
          const level = bytes[x * COLUMN_BYTES + track * BANDS + band] + tilt - floor;
          pixels[(BANDS - 1 - band) * columns + x] = palette[Math.max(0, Math.min(level, RANGE))];
        }
      }
      context.drawImage(context.canvas, -columns, 0);
      context.putImageData(image, context.canvas.width - columns, 0);
    });
  }

  clear() {
    for (const { context } of this.#tracks) context.reset();
  }
}

function palette(colours) {
  const context = new OffscreenCanvas(RANGE + 1, 1).getContext("2d");
  const gradient = context.createLinearGradient(0, 0, RANGE + 1, 0);
  colours.forEach((colour, index) => gradient.addColorStop(index / (colours.length - 1), colour));
  context.fillStyle = gradient;
  context.fillRect(0, 0, RANGE + 1, 1);
  return new Uint32Array(context.getImageData(0, 0, RANGE + 1, 1).data.buffer);
}
