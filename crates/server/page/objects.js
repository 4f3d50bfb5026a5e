// Objects that the user picks with clicks and boxes. They belong to the image, or to one frame, whatever else is asked.

import { during, isUnderWay, reporting } from "./activity.js";
import { $, colourAt, count, stamp } from "./elements.js";
import * as picture from "./picture.js";
import { ask, byClicks } from "./service.js";
import * as source from "./source.js";
import * as undo from "./undo.js";

/** An object is replaced and never changed, but for its `answer`, so undoing needs no request. */
const EMPTY = { points: [], box: null };

/** By a frame's seconds: its `objects`, and the `chosen` one's number, which a click adds to. */
const sheets = new Map();
/** The seconds of the frame that is shown. */
let now = 0;
/** The last frame that was sent, since the server knows an image again only by its bytes. */
let sent = null;
/** What a run that follows objects has for that frame: its `ids`, the `followed` objects, and those `inView`. */
let tracks = { ids: [], followed: [], inView: [] };
/** Whether a number means one object on every frame. */
let numbersLast = false;
let onChange = null;
let goTo = null;

const sheetAt = (seconds) => sheets.get(seconds) ?? { objects: [], chosen: null };
const byNumber = (one, other) => one.number - other.number;
const chosenObject = () => listed().find(({ number }) => number === sheetAt(now).chosen);
const lacksMask = ({ answer, corrects }) => !answer && !corrects;
const nameOf = ({ number }) => `object ${number}`;

export const at = (seconds) => sheetAt(seconds).objects;
export const times = () => [...sheets.keys()].filter((seconds) => at(seconds).length);

/** This frame's objects, and those that were followed here from an earlier one, which a click `corrects`. */
function listed() {
  const arrived = tracks.ids.filter((id) => at(now).every(({ number }) => number !== id));
  return [...at(now), ...arrived.map((number) => ({ ...EMPTY, number, corrects: true }))].sort(byNumber);
}

/** `showFrameAt` lets the user see what is undone in another frame. */
export function listen(changed, showFrameAt) {
  onChange = changed;
  goTo = showFrameAt;
}

export function reset(canBeFollowed) {
  numbersLast = canBeFollowed;
  sheets.clear();
  sent = null;
}

/** Replaces the objects of the frame that is shown, in a way that can be undone. */
function change(objects, chosen) {
  const seconds = now;
  const before = sheetAt(seconds);
  const put = (sheet) => {
    sheets.set(seconds, sheet);
    return segment();
  };
  undo.remember(() => {
    if (seconds !== now) goTo(seconds);
    return put(before);
  });
  return put({ objects, chosen });
}

function start(marks) {
  const others = numbersLast ? [...listed(), ...times().flatMap(at)] : at(now);
  const number = Math.max(0, ...others.map((other) => other.number)) + 1;
  return change([...at(now), { ...EMPTY, ...marks, number }], number);
}

export function addPoint(xy, positive) {
  const object = chosenObject();
  if (!object && !positive && tracks.ids.length) throw new Error("Pick the object to correct under “Clicked objects”.");
  if (!object && !positive) throw new Error("Click on an object first. Then you can leave parts of it out.");
  if (!object) return start({ points: [{ xy, positive }] });
  const grown = { ...object, points: [...object.points, { xy, positive }], answer: null };
  return change([...at(now).filter((other) => other !== object), grown].sort(byNumber), object.number);
}

export function addBox(box, positive) {
  if (!positive) throw new Error("A box picks an object. To leave a part of it out, click on that part.");
  return start({ box });
}

/**
 * Asks for each mask that is missing, one at a time. The newest comes first, so one that fails holds up no later
 * one.
 */
async function segment() {
  const missing = () =>
    times()
      .flatMap((seconds) => at(seconds).map((object) => ({ seconds, object })))
      .findLast(({ object }) => lacksMask(object));
  if (isUnderWay("clicks") || !missing()) return onChange();
  try {
    await during("clicks", "Segmenting the object…", async (signal) => {
      for (let next = missing(); next; next = missing()) {
        const { seconds, object } = next;
        onChange();
        const image = sent?.seconds === seconds ? sent.image : await source.imageAt(seconds);
        signal.throwIfAborted();
        sent = { seconds, image };
        object.answer = await ask(byClicks(object), image, signal);
      }
    });
  } finally {
    onChange();
  }
}

/** The answers of a frame's objects, each with one result under the object's name, but for the `followed`. */
export function answersAt(seconds, followed = []) {
  return at(seconds)
    .filter((object) => object.answer && !followed.includes(object))
    .map((object) => {
      const { found } = object.answer;
      return {
        ...object.answer,
        found: { ...found, results: [{ ...found.results[0], prompt: nameOf(object), ...byClicks(object).marks }] },
      };
    });
}

/** Draws and lists the objects of a frame. */
export function show({ seconds, ids = [], followed = [], found }) {
  now = seconds;
  tracks = { ids, followed, inView: found?.objects ?? [] };
  const focused = $("objects").contains(document.activeElement) && document.activeElement.ariaLabel;
  $("objects").replaceChildren(...listed().map(row));
  [...$("objects").querySelectorAll("input")]
    .find(({ ariaLabel }) => ariaLabel === focused)
    ?.focus({ preventScroll: true });
  $("retry").hidden = isUnderWay("clicks") || !times().flatMap(at).some(lacksMask);
  showChosen();
}

function showChosen() {
  picture.drawClicks(chosenObject() ?? EMPTY);
  $("new-object").disabled = !chosenObject();
}

function choose(chosen) {
  sheets.set(now, { objects: at(now), chosen });
  onChange();
}

/** The `instance` that is drawn for an object, if any, and its `state` in words. */
function outcomeOf(object) {
  const { number, points, answer, corrects } = object;
  const isFollowed = tracks.followed.includes(object);
  const isTracked = isFollowed || corrects;
  const instance = isTracked ? tracks.inView.find(({ id }) => id === number) : answer?.found.results[0].instances[0];
  if (corrects && points.length && !isFollowed) return { instance, state: "follow again to correct it" };
  if (instance?.mask_area) return { instance, state: instance.score.toFixed(2) };
  if (isTracked) return { state: "not in view" };
  return { state: answer ? "empty" : "no mask yet" };
}

function row(object) {
  const { number, points, box } = object;
  const item = stamp("object-row");
  // Phrases take the colours from the front.
  const colour = colourAt(-number);
  const { instance, state } = outcomeOf(object);
  const marks = [box && "a box", points.length && count(points.length, "click")].filter(Boolean).join(" and ");
  item.style.setProperty("--colour", colour);
  item.querySelector("b").textContent = nameOf(object);
  item.querySelector(".quiet").textContent = `${marks || "followed"} · ${state}`;
  Object.assign(item.querySelector("input"), {
    checked: number === chosenObject()?.number,
    ariaLabel: `Add clicks to ${nameOf(object)}`,
    onchange: () => choose(number),
  });
  item.querySelector("button").hidden = !marks;
  item.querySelector("button").onclick = reporting(() =>
    change(
      at(now).filter((other) => other !== object),
      null,
    ),
  );
  if (instance?.mask_area) {
    const drawn = picture.addResult(instance, nameOf(object), colour);
    item.onpointerenter = () => drawn.setLit(true);
    item.onpointerleave = () => drawn.setLit(false);
  }
  return item;
}

$("new-object").onclick = () => choose(null);
$("retry").onclick = reporting(segment);
