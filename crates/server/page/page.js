// The page's state and controls.

import { saveJson, saveLines, saveMasks } from "./downloads.js";
import { $, count, phrases, showTimings, stamp } from "./elements.js";
import * as instances from "./instances.js";
import * as locating from "./locating.js";
import * as picture from "./picture.js";
import { call, locate, segment, setToken } from "./service.js";
import * as video from "./video.js";

const POLL_MS = 400;
const SEGMENT = "segment";

/** The title, the example and the hint of each task. */
const tasks = { [SEGMENT]: ["Segment", $("phrases").placeholder, $("hint").textContent], ...locating.TASKS };
let file = null;
/** Each has `edges`, `positive`, and the `phrase` that it belongs to, which is empty for all. */
let boxes = [];
/** The answer for the image, or for each frame that is done: its `found`, its `roundTrip` and a frame's `seconds`. */
let answers = [];
/** The timer that steps through them. */
let playing = null;
/** Aborts the request under way. */
let running = null;

const task = () => $("task").value || SEGMENT;
const canRun = () => file && (task() === "detect_text" || phrases().length);
const stem = () => file.name.replace(/\.[^.]*$/, "") || "image";

/** `action` as a handler whose failure is shown. */
const reporting = (action) => async (...given) => {
  $("error").textContent = "";
  try {
    await action(...given);
  } catch (error) {
    if (error.name === "AbortError") return;
    $("error").textContent = error.message;
    $("status").textContent = "";
    if (error.status === 401) {
      $("login").hidden = false;
      $("token").focus();
    }
  }
};

async function describeServer() {
  const { models, precision, devices } = await call("info");
  const names = (things) => things.map(({ name }) => name).join(", ");
  const title = `${names(models)} on ${names(devices)} · ${precision}`;
  Object.assign($("device"), { hidden: false, textContent: title, title });
  $("login").hidden = true;
  $("sample").hidden = models[0].name !== "mini";
  if (models[0].name === "mini") {
    tasks[SEGMENT][2] = "mini knows only drawn streets: car, person, tree, house, traffic light and cloud. Put commas between phrases.";
  }
  $("task").replaceChildren(...models.map(({ route }) => {
    const [label, offered] = route === "/locate" ? ["LocateAnything", Object.keys(locating.TASKS)] : ["SAM 3", [SEGMENT]];
    const choices = Object.assign(document.createElement("optgroup"), { label });
    choices.append(...offered.map((name) => new Option(tasks[name][0], name)));
    return choices;
  }));
  $("tasks").hidden = $("task").length < 2;
  showTask();
}

function showTask() {
  const [, example, hint] = tasks[task()];
  const segments = task() === SEGMENT;
  Object.assign($("phrases"), { placeholder: example, disabled: task() === "detect_text" });
  $("hint").textContent = hint;
  $("go").textContent = segments ? "Segment" : "Locate";
  $("settings").hidden = segments;
  $("example-boxes").hidden = !segments;
  picture.allowExamples(segments);
}

/** Ends the request under way, and takes all results off the page. */
function forget() {
  running?.abort();
  pause();
  answers = [];
  locating.forgetColours();
  showAnswer({});
  $("timeline").hidden = true;
  $("status").textContent = $("frame-status").textContent = "";
}

async function open(chosen) {
  if (!chosen) return;
  forget();
  [file, boxes] = [chosen, []];
  showBoxes();
  $("video-options").hidden = !video.isVideo(file);
  const shown = await picture.show(chosen).catch((error) => {
    if (file !== chosen) return;
    [file, $("empty").hidden, $("video-options").hidden, $("file-name").textContent] = [null, false, true, ""];
    throw error;
  });
  if (file !== chosen) return;
  $("empty").hidden = true;
  $("add-box").disabled = false;
  $("file-name").textContent = shown ? `${file.name} · ${picture.size.width} × ${picture.size.height}` : file.name;
  $("status").textContent = shown ? "" : "This browser cannot show the file. If the server can read it, its results appear on grey.";
  if (canRun()) await run();
  else $("phrases").focus({ preventScroll: true });
}

/** The function that puts the form's question about an image to the server. */
function request(signal) {
  if (task() !== SEGMENT) {
    const question = locating.question(task());
    return (image) => locate(image, question, signal);
  }
  const prompts = phrases();
  if (!prompts.length && !boxes.length) throw new Error("Type what to find, or drag a box around an example.");
  const exemplars = boxes.map(({ edges, positive, phrase }) => {
    return { box_xyxy: edges, positive, prompt_index: prompts.includes(phrase) ? prompts.indexOf(phrase) : null };
  });
  return (image) => segment(image, { prompts, exemplars, floor: $("threshold").min }, signal);
}

async function run() {
  running?.abort();
  if (!file) throw new Error("Choose an image or a video first.");
  const mine = new AbortController();
  const post = request(mine.signal);
  const ask = async (image) => {
    const [started, found] = [performance.now(), await post(image)];
    mine.signal.throwIfAborted();
    return { found, roundTrip: performance.now() - started };
  };
  const plan = video.isVideo(file) && video.plan();
  if (plan) forget();
  running = mine;
  const state = plan ? "stepping" : "busy";
  document.body.classList.remove("stepping", "busy");
  document.body.classList.add(state);
  try {
    await (plan ? runVideo(ask, plan, mine.signal) : runImage(ask, mine.signal));
  } finally {
    mine.abort();
    if (running === mine) document.body.classList.remove(state);
  }
}

async function runImage(ask, signal) {
  followProgress(signal, (doing, share) => {
    if (doing) $("progress").value = share;
    else $("progress").removeAttribute("value");
    $("status").textContent = doing || (task() === SEGMENT ? "Segmenting…" : "Locating…");
  });
  try {
    answers = [await ask(file)];
  } catch (error) {
    if (!signal.aborted) forget();
    throw error;
  }
  locating.forgetColours();
  showAnswer(answers[0]);
}

/** Whatever ends it early, the frames that are done stay. */
async function runVideo(ask, plan, signal) {
  const done = answers;
  const tell = (more) => {
    if (done === answers) $("frame-status").textContent = `${done.length} of ${count(plan.total, "frame")} done. ${more}`;
  };
  $("progress").value = 0;
  followProgress(signal, tell);
  try {
    for await (const { seconds, image } of video.frames($("video").src, plan)) {
      const answer = await ask(image);
      const follows = done.length === 0 || $("frame").valueAsNumber === done.length - 1;
      $("frame").max = done.push({ ...answer, seconds }) - 1;
      $("progress").value = done.length / plan.total;
      $("timeline").hidden = false;
      if (follows) showFrame(done.length - 1);
    }
  } catch (error) {
    signal.throwIfAborted();
    throw error;
  } finally {
    tell(done.length && done.length < plan.total ? "The run ended early, and these are kept." : "");
  }
}

/** Has `tell` told what the device is doing, and what share of that is done, until `signal` ends that. */
async function followProgress(signal, tell) {
  const started = performance.now();
  let health = null;
  while (!signal.aborted) {
    const device = health?.devices.find(({ step }) => step);
    const others = health?.requests > 1 ? `, with ${count(health.requests - 1, "other request")}` : "";
    const seconds = Math.round((performance.now() - started) / 1000);
    tell(device ? `${device.name} is ${device.step}${others} · ${seconds} s` : "", device?.progress);
    await new Promise((resume) => setTimeout(resume, POLL_MS));
    health = await call("health", { signal }).catch(() => null);
  }
}

function showAnswer({ found, roundTrip }) {
  picture.clearInstances();
  showTimings({});
  if (found) picture.setSize(found.width, found.height);
  instances.show(found?.results ? found : null, roundTrip);
  locating.show(found?.boxes ? found : null, roundTrip);
}

/** The results change when the picture does, so that they never lie over another frame. */
async function showFrame(place) {
  const answer = answers[place];
  $("frame").value = place;
  await video.seek($("video"), answer.seconds).catch(() => {});
  if (answer !== answers[$("frame").valueAsNumber]) return;
  $("frame-time").textContent = $("frame").ariaValueText = `${answer.seconds.toFixed(2)} s`;
  showAnswer(answer);
}

function pause() {
  clearTimeout(playing);
  playing = null;
  $("play").textContent = "Play";
}

/** Shows the frames from `place` on, at the video's pace if the browser can. */
function play(place) {
  const [shown, next] = [showFrame(place), answers[place + 1]];
  if (!next) return pause();
  $("play").textContent = "Pause";
  const timer = setTimeout(async () => {
    await shown;
    if (playing === timer) play(place + 1);
  }, 1000 * (next.seconds - answers[place].seconds));
  playing = timer;
}

function saveAnswers() {
  const shown = ({ found }) => (found.results ? instances.filtered(found) : found);
  if (!video.isVideo(file)) return saveJson(shown(answers[0]), stem());
  saveLines(answers.map((answer, frame) => ({ frame, seconds: answer.seconds, ...shown(answer) })), stem());
}

const boxesChanged = reporting(async () => {
  picture.drawExamples(boxes);
  if (boxes.length || phrases().length) return run();
  forget();
});

function addBox(edges) {
  boxes.push({ edges, positive: $("like").checked, phrase: "" });
  showBoxes();
}

function showBoxes() {
  picture.drawExamples(boxes);
  $("boxes").replaceChildren(...boxes.map(boxRow));
}

function boxRow(box) {
  const row = stamp("box-row");
  Object.assign(row.querySelector("b"), box.positive ? { textContent: "Find" } : { textContent: "Leave out", className: "unlike" });
  const select = row.querySelector("select");
  const choices = phrases().map((phrase) => new Option(`for ${phrase}`, phrase, false, phrase === box.phrase));
  select.append(new Option("for every phrase", ""), ...choices);
  select.hidden = choices.length < 2;
  select.onchange = () => {
    box.phrase = select.value;
    boxesChanged();
  };
  row.querySelectorAll("input").forEach((input, edge) => {
    input.value = box.edges[edge];
    input.onchange = () => {
      box.edges[edge] = input.valueAsNumber || 0;
      boxesChanged();
    };
  });
  row.querySelector("button").onclick = () => {
    boxes = boxes.filter((other) => other !== box);
    showBoxes();
    $("add-box").focus();
    boxesChanged();
  };
  return row;
}

picture.onDrag(() => $("like").checked, (edges) => {
  addBox(edges);
  boxesChanged();
});
$("add-box").onclick = () => {
  const { width, height } = picture.size;
  addBox([width / 3, height / 3, (2 * width) / 3, (2 * height) / 3].map(Math.round));
  const left = $("boxes").lastChild.querySelector("input");
  left.focus();
  left.select();
};
$("phrases").oninput = showBoxes;
$("task").onchange = reporting(() => {
  forget();
  showTask();
  if (canRun()) return run();
});
$("stop").onclick = () => running.abort();
$("frame").oninput = () => {
  pause();
  showFrame($("frame").valueAsNumber);
};
$("play").onclick = () => (playing ? pause() : play(($("frame").valueAsNumber + 1) % answers.length));
$("ask").onsubmit = reporting((event) => {
  event.preventDefault();
  return run();
});
$("login").onsubmit = reporting((event) => {
  event.preventDefault();
  setToken($("token").value);
  return describeServer();
});
$("choose").onclick = () => $("file").click();
$("file").onchange = reporting(() => {
  const [chosen] = $("file").files;
  // Otherwise the same file could not be chosen twice running.
  $("file").value = "";
  return open(chosen);
});
$("sample").onclick = reporting(async () => {
  $("phrases").value ||= "car, person, traffic light";
  await open(new File([await (await fetch("page/sample.png")).blob()], "sample.png"));
});
$("save-json").onclick = $("save-located").onclick = reporting(saveAnswers);
$("save-masks").onclick = reporting(() => saveMasks(instances.filtered(), stem()));

document.onpaste = (event) => {
  if (event.clipboardData.files.length === 0) return;
  event.preventDefault();
  reporting(open)(event.clipboardData.files[0]);
};
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dropping", event.type === "dragover");
  if (event.type === "drop") reporting(open)(event.dataTransfer.files[0]);
};

reporting(describeServer)();
