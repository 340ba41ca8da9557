// Plays a recording before and after cleaning, in step, so that a switch between them is seamless.

import { fill, h, icon } from "../lib/dom.js";
import { card, choice, notice } from "./common.js";
import { COLUMN_BYTES, Spectrograms } from "./spectrogram.js";

const SIDES = { after: "After", before: "Before" };
const RATE_HZ = 16000;
const FADE_S = 0.01;
const MAX_GAIN = 30;

/** `form` is the server's comparison. Downloads are named after `stem`. */
async function player(form, title, stem) {
  const playback = await Playback.of(form);
  const columns = new Uint8Array(await form.get("spectrogram").arrayBuffer());
  const picture = new Spectrograms(columns.length / COLUMN_BYTES);
  picture.append(columns);

  const position = h("input.position", {
    type: "range",
    max: playback.seconds,
    step: "any",
    "aria-label": "Position",
  });
  const time = h("span.time");
  const toggle = h("button.primary", {
    onclick: () => draw(playback.playing ? playback.pause() : playback.play()),
  });
  const choose = (side) => playback.choose((picture.element.dataset.side = side));
  let frame, drawnPlaying;
  function draw() {
    cancelAnimationFrame(frame);
    if (drawnPlaying !== (drawnPlaying = playback.playing)) {
      fill(toggle, playback.playing ? [icon("pause"), "Pause"] : [icon("play"), "Play"]);
    }
    position.value = playback.position;
    time.textContent = `${clock(playback.position)} / ${clock(playback.seconds)}`;
    if (playback.playing) frame = requestAnimationFrame(draw);
  }
  position.oninput = () => draw(playback.seek(position.valueAsNumber));
  picture.element.append(position);
  choose("after");
  draw();

  const downloads = ["before", "after"].map((side) => {
    const link = { href: URL.createObjectURL(form.get(side)), download: `${stem}-${side}.wav` };
    return h("a.button.small", { ...link, "aria-label": `Download ${side}` }, icon("download"), SIDES[side]);
  });
  const close = () => {
    playback.close();
    for (const link of downloads) URL.revokeObjectURL(link.href);
  };
  const element = card(
    title,
    picture.element,
    h("div.row", toggle, choice("What you hear", SIDES, choose), time, h("div.row.end", downloads)),
    form.getAll("note").map((note) => notice("info", note)),
  );
  return { element, close, pause: () => draw(playback.pause()) };
}

const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

/** Both sides loop together, and one is heard. They share a gain that brings the peak near full scale. */
class Playback {
  #sources = [];
  #offset = 0; // s: the position while paused, and the position less the context's time while playing

  static async of(form) {
    const decoder = new OfflineAudioContext(1, 1, RATE_HZ);
    const decode = async (side) => [side, await decoder.decodeAudioData(await form.get(side).arrayBuffer())];
    return new Playback(Object.fromEntries(await Promise.all(Object.keys(SIDES).map(decode))));
  }

  constructor(buffers) {
    this.context = new AudioContext();
    this.seconds = buffers.after.duration;
    this.gain = Math.min(0.8 / Math.max(...Object.values(buffers).map(peak)), MAX_GAIN);
    this.sides = Object.entries(buffers).map(([name, buffer]) => {
      const fader = new GainNode(this.context, { gain: 0, channelCount: 1, channelCountMode: "explicit" });
      fader.connect(this.context.destination);
      return { name, buffer, fader };
    });
  }

  get playing() {
    return this.#sources.length > 0;
  }

  get position() {
    return this.playing ? (this.#offset + this.context.currentTime) % this.seconds : this.#offset;
  }

  choose(side) {
    for (const { name, fader } of this.sides) {
      fader.gain.setTargetAtTime(name === side ? this.gain : 0, this.context.currentTime, FADE_S);
    }
  }

  play() {
    const now = this.context.currentTime;
    this.context.resume();
    this.#sources = this.sides.map(({ buffer, fader }) => {
      const source = new AudioBufferSourceNode(this.context, { buffer, loop: true, loopEnd: this.seconds });
      source.connect(fader);
      source.start(now + FADE_S, this.#offset % this.seconds);
      return source;
    });
    this.#offset -= now;
  }

  pause() {
    this.#offset = this.position;
    for (const source of this.#sources.splice(0)) source.stop();
  }

  seek(seconds) {
    const resume = this.playing;
    this.pause();
    this.#offset = seconds;
    if (resume) this.play();
  }

  close() {
    this.pause();
    this.context.close();
  }
}

const peak = (buffer) =>
  buffer.getChannelData(0).reduce((most, sample) => Math.max(most, Math.abs(sample)), 0);

/** A place for one player at a time. `show` takes the server's Response. */
export function playerPlace(signal) {
  const element = h("div");
  let current;
  signal.addEventListener("abort", () => current?.close());
  async function show(response, title, stem) {
    const next = await player(await response.formData(), title, stem);
    if (signal.aborted) return next.close();
    current?.close();
    fill(element, (current = next).element);
  }
  return { element, show, pause: () => current?.pause() };
}
