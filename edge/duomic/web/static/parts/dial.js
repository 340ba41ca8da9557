// Directions from the device, from -90° (the left microphone's side) to 90°.

import { h } from "../lib/dom.js";

/** `beams` maps a class to a name. Returns the picture, and a function that sets each beam's degrees or null. */
export function dial(beams) {
  const ticks = Array.from({ length: 19 }, (_, index) =>
    h("path.tick", { d: `M0 -104v${index % 3 ? -3 : -7}`, transform: `rotate(${10 * index - 90})` }),
  );
  const rings = [100, 68, 36].map((radius) => h("path.ring", { d: `M-${radius} 0A1 1 0 0 1 ${radius} 0z` }));
  const drawn = Object.keys(beams).map((name) =>
    h(
      `g.beam.${name}`,
      h("path", { d: "M0 0L-17.4 -98.5A100 100 0 0 1 17.4 -98.5z" }),
      h("circle", { cy: -84, r: 6 }),
    ),
  );
  const board = h(
    "g.board",
    h("path", { d: "M-16 0h32" }),
    [-13, 13].map((cx) => h("circle", { cx, r: 2.5 })),
    h("text", { x: -84, y: 14 }, "left"),
    h("text", { x: 84, y: 14 }, "right"),
  );
  const element = h("svg.dial", { viewBox: "-116 -116 232 134", role: "img" }, rings, ticks, drawn, board);
  const point = (...degrees) => {
    element.ariaLabel = Object.values(beams)
      .map(
        (name, index) =>
          `${name}: ${degrees[index] == null ? "no direction" : `${Math.round(degrees[index])}°`}`,
      )
      .join(", ");
    drawn.forEach((beam, index) => {
      beam.style.opacity = Number(degrees[index] != null);
      if (degrees[index] != null) beam.style.rotate = `${degrees[index]}deg`;
    });
  };
  return [element, point];
}
