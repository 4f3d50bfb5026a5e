// Ties the parts together: opening a file, and asking about it when the user wants that or changes the question.

import { during, isUnderWay, reporting, stop, stopAll, tell } from "./activity.js";
import { saveJson, saveLines, saveMasks } from "./downloads.js";
import { $ } from "./elements.js";
import * as examples from "./examples.js";
import * as following from "./following.js";
import * as gestures from "./gestures.js";
import * as instances from "./instances.js";
import * as locating from "./locating.js";
import * as objects from "./objects.js";
import * as results from "./results.js";
import * as runs from "./runs.js";
import { ask, sample, setToken } from "./service.js";
import * as source from "./source.js";
import * as tasks from "./tasks.js";
import * as timeline from "./timeline.js";
import * as undo from "./undo.js";

const WHICH_PHRASE = "Which phrase is the box an example of? Choose one under “Example boxes”.";

async function open(chosen) {
  if (!chosen) return;
  await tasks.know();
  const read = await during("open", `Opening ${chosen.name}…`, (signal) => source.read(chosen, signal));
  stopAll();
  source.show(read);
  tasks.adviseOnTiles(read);
  runs.reset(read.duration);
  examples.reset();
  $("following").hidden = !source.isVideo() || !tasks.follows();
  objects.reset(!$("following").hidden);
  undo.forget();
  locating.forgetColours();
  results.show({ seconds: read.seconds ?? 0 });
  $("add-box").disabled = false;
  $("changed").hidden = true;
  if (tasks.isComplete()) await run();
  else $("phrases").focus({ preventScroll: true });
}

async function run() {
  if (!source.file) throw new Error("Choose an image or a video first.");
  examples.tie(results.shown.found);
  if (source.isVideo()) {
    // A run may be long, so it does not start on half a question.
    if (tasks.takesExamples() && examples.lacksPhrase()) throw new Error(WHICH_PHRASE);
    $("changed").hidden = true;
    return runs.start(tasks.question());
  }
  const question = tasks.question();
  if (!question.address) return;
  const answer = await during("image", question.doing, (signal) => ask(question, source.file, signal));
  instances.keepSwitchedOff(results.shown.found, answer.found);
  results.show({ ...answer, seconds: 0 });
  if (!tasks.takesExamples()) return;
  // A box that was drawn before there were results learns its phrase from these.
  if (examples.tie(answer.found)) return run();
  if (examples.lacksPhrase()) tell(WHICH_PHRASE);
}

/** An image is asked again at once. A video's frames took long, so they stay until the user asks. */
function questionChanged() {
  if (source.isVideo()) {
    examples.tie(results.shown.found);
    $("changed").hidden = !timeline.frames.length && !isUnderWay("video");
    return;
  }
  if (source.file && tasks.isComplete()) return run();
  stop("image");
  results.show({ seconds: 0 });
}

function saveAnswers() {
  if (!source.isVideo()) return saveJson(results.answerOf(results.shown), source.stem());
  const { frames } = timeline;
  const onlyClicked = objects.times().filter((time) => !frames.some(({ seconds }) => seconds === time));
  const all = [...frames, ...onlyClicked.map((seconds) => ({ seconds }))].sort(
    (one, other) => one.seconds - other.seconds,
  );
  const lines = all.map((taken, frame) => ({ frame, seconds: taken.seconds, ...results.answerOf(taken) }));
  saveLines(
    lines.filter(({ width }) => width),
    source.stem(),
  );
}

const onClick = reporting((xy, positive) => {
  if (!tasks.takesClicks()) return;
  timeline.pause();
  return objects.addPoint(xy, positive);
});
const onDrag = reporting((edges, positive) => {
  timeline.pause();
  if (!tasks.takesExamples()) return tasks.takesClicks() && objects.addBox(edges, positive);
  examples.add(edges, positive);
  return questionChanged();
});
gestures.listen(onClick, onDrag);
examples.listen(questionChanged);
objects.listen(results.show, timeline.goTo);

$("phrases").oninput = examples.show;
$("task").onchange = reporting(() => {
  tasks.show();
  stop("image");
  results.show(source.isVideo() ? results.shown : { seconds: 0 });
  return questionChanged();
});
$("ask").onsubmit = reporting((event) => {
  event.preventDefault();
  return run();
});
$("login").onsubmit = reporting((event) => {
  event.preventDefault();
  setToken($("token").value);
  return tasks.describeServer();
});
$("follow").onclick = reporting(() => runs.start(following.question()));
$("choose").onclick = () => $("file").click();
$("file").onchange = reporting(() => {
  const [chosen] = $("file").files;
  // Otherwise the same file could not be chosen twice running.
  $("file").value = "";
  return open(chosen);
});
$("sample").onclick = reporting(async () => {
  $("phrases").value ||= "car, person, traffic light";
  await open(await sample());
});
$("save-json").onclick = reporting(saveAnswers);
$("save-masks").onclick = reporting(() => {
  const answer = results.answerOf(results.shown);
  const stem = source.isVideo() ? `${source.stem()}-${results.shown.seconds.toFixed(2)}s` : source.stem();
  return saveMasks(answer, results.masksOf(answer), stem);
});

document.onpaste = (event) => {
  if (event.clipboardData.files.length === 0) return;
  event.preventDefault();
  reporting(open)(event.clipboardData.files[0]);
};
document.ondragover =
  document.ondragleave =
  document.ondrop =
    (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", event.type === "dragover");
      if (event.type === "drop") reporting(open)(event.dataTransfer.files[0]);
    };

reporting(tasks.describeServer)();
