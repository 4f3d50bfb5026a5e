// What the server offers, and the form that asks for it.

import { $, phrases } from "./elements.js";
import * as examples from "./examples.js";
import * as locating from "./locating.js";
import { byPhrases, call } from "./service.js";

const MINI_HINT =
  "mini knows only drawn streets: car, person, tree, house, traffic light and cloud. Put commas between phrases.";
/** Phrases are asked for all that scores above this, so that the threshold can move without another run. */
const FLOOR = 0.05;
const DETECT_THRESHOLD = 0.1;
const USUAL_INPUT_SIZE = 1000;
const NO_TASK = { verb: "", example: "", hint: "" };

/**
 * The tasks that take words, by name. Each has its `route`, `title`, `verb`, `example` and `hint`, and perhaps a
 * `threshold`.
 */
let tasks = {};
/** The answer of `/info`. */
let info = null;

const task = () => tasks[$("task").value] ?? NO_TASK;
const modelFor = (route) => info?.models.find(({ routes }) => routes.includes(route));
/** A model that answers `/predict` only through a partner takes no example boxes. */
export const takesExamples = () => task().route === "/predict" && modelFor("/predict").route === "/predict";
export const takesClicks = () => Boolean(modelFor("/click"));
export const follows = () => takesClicks() && Boolean(modelFor("/track"));

function offeredTasks() {
  const segmenter = modelFor("/predict");
  const detector = modelFor("/detect");
  const words = { example: "car, traffic light", hint: "Short noun phrases, with commas between them." };
  const segment = { ...words, route: "/predict", title: "Segment", verb: "Segment", threshold: info.threshold };
  const boxes = { ...words, route: "/detect", title: "Find boxes", verb: "Detect", threshold: DETECT_THRESHOLD };
  const locate = ([name, [title, example, hint]]) => [name, { route: "/locate", title, verb: "Locate", example, hint }];
  return {
    ...(segmenter && { segment: segmenter.name === "mini" ? { ...segment, hint: MINI_HINT } : segment }),
    ...(detector && detector !== segmenter && { boxes }),
    ...(modelFor("/locate") && Object.fromEntries(Object.entries(locating.TASKS).map(locate))),
  };
}

export async function describeServer() {
  info = await call("info");
  const names = (things) => things.map(({ name }) => name).join(", ");
  const title = `${names(info.models)} on ${names(info.devices)} · ${info.precision}`;
  Object.assign($("device"), { hidden: false, textContent: title, title });
  $("login").hidden = true;
  $("sample").hidden = modelFor("/predict")?.name !== "mini";
  tasks = offeredTasks();
  $("task").replaceChildren(...Object.entries(tasks).map(([name, { title }]) => new Option(title, name)));
  $("tasks").hidden = $("task").length < 2;
  show();
  if (!task().route && !takesClicks())
    throw new Error("This page has nothing to ask of the server's models. The link “API” lists what they answer.");
}

/** Asks the server about itself if it has not answered yet. */
export const know = async () => info ?? describeServer();

export function show() {
  const { route, verb, example, hint, threshold } = task();
  Object.assign($("phrases"), { placeholder: example, disabled: $("task").value === "detect_text" });
  $("hint").textContent = hint;
  $("go").textContent = verb;
  // The user's threshold holds until another model's scores are to be judged.
  if (threshold !== undefined && $("threshold").dataset.route !== route) {
    $("threshold").dataset.route = route;
    Object.assign($("threshold"), { min: Math.min(FLOOR, threshold), value: threshold });
  }
  $("words").hidden = $("invite-words").hidden = !route;
  $("step").hidden = $("invite-clicks").hidden = Boolean(route);
  $("tiling").hidden = !["/predict", "/detect"].includes(route);
  $("settings").hidden = route !== "/locate";
  $("example-boxes").hidden = !takesExamples();
  $("clicked").hidden = $("new-object").hidden = !takesClicks();
  $("drag-hint").hidden = takesExamples();
  $("tools").hidden = !takesExamples() && !takesClicks();
  $("picture").classList.toggle("takes-examples", takesExamples());
  $("picture").classList.toggle("takes-boxes", !$("tools").hidden);
  $("picture").tabIndex = takesClicks() ? 0 : -1;
}

/** Says when to give a tile size, and opens those fields for an image that the model shrinks to under a third. */
export function adviseOnTiles({ width, height }) {
  const side = info.input_size ?? USUAL_INPUT_SIZE;
  const isLarge = Math.max(width, height) > 3 * side;
  $("tile-hint").textContent =
    `The model shrinks this image of ${width}×${height} to about ${side} pixels a side, where small objects vanish. ` +
    `If it misses some, give a size such as ${side}, and it also searches tiles of that size, which takes longer. ` +
    "Crowds are tiled without that.";
  $("tiling").open ||= isLarge;
}

const exemplars = () => (takesExamples() ? examples.exemplars() : []);

export const isComplete = () =>
  !task().route || $("phrases").disabled || phrases().length > 0 || exemplars().length > 0;

/** The form's question. Where a model takes only clicks it has no `address`, and a video's frames are merely listed. */
export function question() {
  const { route } = task();
  if (!isComplete())
    throw new Error(takesExamples() ? "Type what to find, or drag a box around an example." : "Type what to find.");
  if (!route) return { title: "frames to click on", doing: "Listing the frames…" };
  if (route === "/locate") return locating.question($("task").value);
  const tile = $("tile").value.trim().toLowerCase() || "auto";
  return byPhrases(route, {
    prompts: phrases(),
    exemplars: exemplars(),
    threshold: $("threshold").min,
    maxInstances: tile === "off" ? info.limits.max_instances : info.limits.tiled_instances,
    tile,
    overlap: $("tile-overlap").value.trim().replace(",", "."),
  });
}
