// All that is known of the image, or of the frame that is shown.

import { $, count, element } from "./elements.js";
import * as instances from "./instances.js";
import * as locating from "./locating.js";
import * as objects from "./objects.js";
import * as picture from "./picture.js";
import * as source from "./source.js";

/** What the page calls the server's timings. */
const TIMINGS = {
  decode: "Decode",
  preprocess: "Resize",
  forward: "Network",
  image: "Vision",
  prefill: "Prefill",
  passes: "Passes",
  postprocess: "Masks",
};

/** Its `seconds`, which are 0 for an image, and, once it is answered, what was `found` and the `roundTrip`. */
export let shown = { seconds: 0 };

export function show(frame = shown) {
  shown = frame;
  picture.clearResults();
  instances.show(frame.found);
  locating.show(frame.found);
  objects.show(frame);
  describe();
}

/** A frame's answer as it is shown, with a result for each object that was clicked. Undefined if it has neither. */
export function answerOf({ found, seconds, followed }) {
  const clicked = objects.answersAt(seconds, followed).map((answer) => answer.found);
  const asked = instances.filtered(found);
  if (!clicked.length) return asked;
  return { ...(asked ?? clicked[0]), results: [asked, ...clicked].flatMap((answer) => answer?.results ?? []) };
}

/** Pairs of a name and whatever has a mask. */
export function masksOf(answer) {
  const located = [...(answer?.boxes ?? []), ...(answer?.points ?? [])].map((thing) => [thing.label, thing]);
  const segmented = (answer?.results ?? []).flatMap(({ prompt, instances }) =>
    instances.map((instance) => [prompt, instance]),
  );
  const tracked = (answer?.objects ?? []).map((object) => [`object ${object.id}`, object]);
  return [...located, ...tracked, ...segmented].filter(([, thing]) => thing.mask_polygons);
}

function describe() {
  const answer = answerOf(shown);
  $("downloads").hidden = !answer && !objects.times().length;
  $("save-masks").disabled = masksOf(answer).length === 0;
  $("save-masks").textContent = source.isVideo()
    ? `Download masks of the frame at ${shown.seconds.toFixed(2)} s`
    : "Download masks";
  $("save-json").textContent = source.isVideo() ? "Download JSON of all frames" : "Download JSON";
  $("status").textContent = answer ? summary(answer) : "";
  const answers = [shown, ...objects.answersAt(shown.seconds)];
  const latest = answers.reduce((one, other) => (one.started > other.started ? one : other));
  showTimings(latest);
}

function summary({ results, objects: tracked, boxes, points, device, tiles, warnings = [] }) {
  const counts = [
    boxes && `${count(boxes.length, "box", "boxes")} and ${count(points.length, "point")}`,
    tracked && count(tracked.length, "followed object"),
    results && count(results.flatMap((result) => result.instances).length, "instance"),
  ];
  const cut = (results ?? [])
    .filter(({ num_omitted }) => num_omitted)
    .map(({ prompt }) => `There is more of “${prompt}” than the server sends; these are the best.`);
  const emulated = /^(emulator|ttsim)/.test(device) ? ["Times are those of emulating, and say nothing of a card."] : [];
  return [
    `${counts.filter(Boolean).join(", and ")} shown, found on ${device}${tiles ? `, whole and in ${tiles} tiles` : ""}.`,
    ...cut,
    ...warnings.map((warning) => `Note: ${warning}.`),
    ...emulated,
  ].join(" ");
}

function showTimings({ found, roundTrip }) {
  const parts = Object.entries(TIMINGS).map(([key, name]) => [name, found?.timing_ms[key]]);
  parts.push(["Round trip", roundTrip]);
  $("timings").replaceChildren();
  for (const [name, ms] of parts) {
    if (ms === undefined) continue;
    const pair = element("div", "");
    pair.append(element("dt", name), element("dd", ms < 1000 ? `${ms.toFixed(1)} ms` : `${(ms / 1000).toFixed(1)} s`));
    $("timings").append(pair);
  }
}

instances.listen(describe);
