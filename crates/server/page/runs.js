// The runs over a video. Each keeps its frames until another file is opened, and one that ended early can go on.

import { during, reporting, stop } from "./activity.js";
import { $, count } from "./elements.js";
import { ask } from "./service.js";
import * as source from "./source.js";
import * as timeline from "./timeline.js";
import { eachFrame } from "./video.js";

/**
 * Each has its `question`, its `fps`, its `frames`, the second at which it is to `end`, and the one that it has
 * `reached`.
 */
let runs = [];
let shown = null;
let running = null;
let duration = 0;

export function reset(seconds) {
  runs = [];
  shown = null;
  running = null;
  duration = seconds;
  timeline.show([]);
  describe();
}

/** Runs `question` as the form says. If it was asked before at that rate, the run goes on from its last frame. */
export function start(question) {
  const fps = $("fps").valueAsNumber;
  const maxSeconds = $("max-seconds").valueAsNumber;
  if (!$("fps").checkValidity()) throw new Error("Give 0.01 to 120 frames a second.");
  if (!$("max-seconds").checkValidity())
    throw new Error("Give a number of seconds above 0, or none for the whole video.");
  const isSame = (run) =>
    run.fps === fps && run.question.address === question.address && run.question.follow === question.follow;
  if (!runs.some(isSame)) runs.push({ question, fps, frames: [], reached: 0 });
  const run = runs.find(isSame);
  run.end = Math.min(duration, maxSeconds || Infinity);
  return proceed(run);
}

async function proceed(run) {
  const { question, fps, frames, end } = run;
  stop("video");
  if (frames.length && shown !== run) show(run);
  if (run.reached >= end) return describe();
  const mine = { run };
  running = mine;
  describe();
  try {
    await during("video", question.doing, async (signal, report) => {
      const choice = { fps, end, after: frames.at(-1)?.seconds, also: question.times };
      await eachFrame(source.file, choice, signal, async ({ seconds, image }) => {
        const answer = await (question.address
          ? ask(question, image, signal)
          : question.follow?.({ seconds, image }, signal));
        signal.throwIfAborted();
        frames.push({ ...answer, seconds });
        report({ words: `${count(frames.length, "frame")} done`, share: (seconds + 1 / fps) / end });
        // The frames of the run before stay in view until this one has some.
        if (frames.length === 1) show(run);
        else if (shown === run) timeline.grow();
        describe();
      });
    });
    run.reached = end;
  } finally {
    question.finish?.();
    if (running === mine) running = null;
    describe();
  }
}

function show(run) {
  shown = run;
  timeline.show(run.frames);
  describe();
}

function describe() {
  const kept = runs.filter(({ frames }) => frames.length);
  const title = ({ question, fps }, place) => `${place + 1}: ${question.title}, ${fps} a second`;
  // A list that is rebuilt closes under the user's pointer.
  if (kept.length !== $("runs").length)
    $("runs").replaceChildren(...kept.map((run, place) => new Option(title(run, place), runs.indexOf(run))));
  $("runs").value = runs.indexOf(shown);
  $("runs").hidden = kept.length < 2;
  $("run").hidden = !shown;
  if (!shown) return;
  const { frames, reached, end } = shown;
  const isUnderWay = running?.run === shown;
  const done = count(frames.length, "frame");
  const partly = `${done} done, up to ${frames.at(-1).seconds.toFixed(2)} s of ${end.toFixed(2)}.`;
  // The session of a run that follows objects ends with it.
  $("resume").hidden = reached >= end || isUnderWay || Boolean(shown.question.follow);
  if (reached >= end) $("frame-status").textContent = `Finished: ${done}.`;
  else if (isUnderWay) $("frame-status").textContent = partly;
  else $("frame-status").textContent = `${partly} The run ended early, and these are kept.`;
}

$("runs").onchange = () => show(runs[$("runs").value]);
$("resume").onclick = reporting(() => proceed(shown));
