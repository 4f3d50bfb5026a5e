// Picking and playing the frames of the run that is shown.

import { $ } from "./elements.js";
import * as objects from "./objects.js";
import * as results from "./results.js";
import { seek } from "./video.js";

export let frames = [];
/** The timer that steps through them. */
let playing = null;

/** Shows `given`, to which more may be added, from the last. */
export function show(given) {
  pause();
  frames = given;
  $("timeline").hidden = frames.length === 0;
  $("frame").max = Math.max(frames.length - 1, 0);
  if (frames.length) showFrame(frames.length - 1);
}

/** Takes in one more frame, and moves on to it unless the user is busy with another. */
export function grow() {
  const { seconds, followed } = results.shown;
  const isClicking = objects.at(seconds).some((object) => !followed?.includes(object));
  const follows = $("frame").value === $("frame").max && !playing && !isClicking;
  $("frame").max = frames.length - 1;
  if (follows) showFrame(frames.length - 1);
}

/** The results change when the picture does, so that they never lie over another frame. */
async function showFrame(place) {
  const frame = frames[place];
  $("frame").value = place;
  await seek($("video"), frame.seconds).catch(() => {});
  if (frame !== frames[$("frame").valueAsNumber]) return;
  $("frame-time").textContent = $("frame").ariaValueText = `${frame.seconds.toFixed(2)} s`;
  results.show(frame);
}

export function goTo(seconds) {
  const place = frames.findIndex((frame) => frame.seconds === seconds);
  if (place >= 0) showFrame(place);
}

export function pause() {
  clearTimeout(playing);
  playing = null;
  $("play").textContent = "Play";
}

/** Shows the frames from `place` on, at the video's pace if the browser can. */
function play(place) {
  const shown = showFrame(place);
  const next = frames[place + 1];
  if (!next) return pause();
  $("play").textContent = "Pause";
  const timer = setTimeout(
    async () => {
      await shown;
      if (playing === timer) play(place + 1);
    },
    1000 * (next.seconds - frames[place].seconds),
  );
  playing = timer;
}

$("frame").oninput = () => {
  pause();
  showFrame($("frame").valueAsNumber);
};
$("play").onclick = () => (playing ? pause() : play(($("frame").valueAsNumber + 1) % frames.length));
