// SAM 3's answer: its instances, the threshold, and which are switched off.

import { $, colourAt, count, describe, group, showTimings, stamp } from "./elements.js";
import * as picture from "./picture.js";

let answer = null;
/** For each phrase of the answer, its element and a view of each instance. */
let groups = [];

export function show(found, roundTrip) {
  answer = found;
  $("results").hidden = !answer;
  groups = (answer?.results ?? []).map(addGroup);
  $("groups").replaceChildren(...groups.map(({ section }) => section));
  if (!answer) return;
  const { decode, preprocess, forward, postprocess } = answer.timing_ms;
  showTimings({ Decode: decode, Resize: preprocess, Network: forward, Masks: postprocess, "Round trip": roundTrip });
  applyThreshold();
}

function addGroup(result, place) {
  const section = group(result.prompt, colourAt(place));
  const views = result.instances.map((instance) => {
    const [item, drawn] = [stamp("instance"), picture.addInstance(instance, result.prompt, colourAt(place))];
    const [tick, score] = [item.querySelector("input"), instance.score.toFixed(2)];
    Object.assign(tick, { checked: true, onchange: applyThreshold, ariaLabel: `Show ${result.prompt}, score ${score}` });
    item.querySelector("span").textContent = score;
    item.title = count(instance.mask_area, "pixel");
    item.onpointerenter = tick.onfocus = () => drawn.setLit(true);
    item.onpointerleave = tick.onblur = () => drawn.setLit(false);
    return { instance, item, tick, drawn };
  });
  section.querySelector("ul").append(...views.map((view) => view.item));
  return { section, views };
}

const isShown = ({ item, tick }) => !item.hidden && tick.checked;

function applyThreshold() {
  const threshold = $("threshold").valueAsNumber;
  $("threshold-value").textContent = threshold.toFixed(2);
  for (const { section, views } of groups) {
    for (const view of views) {
      view.item.hidden = view.instance.score <= threshold;
      view.drawn.setShown(isShown(view));
    }
    section.querySelector(".quiet").textContent = `${views.filter(({ item }) => !item.hidden).length || "none"} found`;
  }
  const shown = groups.flatMap(({ views }) => views).filter(isShown).length;
  $("save-masks").disabled = shown === 0;
  describe(answer, `${count(shown, "instance")} shown, segmented on ${answer.device}.`);
}

/** `found` without the instances that are below the threshold or switched off. */
export function filtered(found = answer) {
  const threshold = $("threshold").valueAsNumber;
  const off = groups.flatMap(({ views }) => views).filter(({ tick }) => !tick.checked).map((view) => view.instance);
  const results = found.results.map((result) => {
    const instances = result.instances.filter((instance) => instance.score > threshold && !off.includes(instance));
    return { ...result, num_instances: instances.length, instances };
  });
  return { ...found, threshold, results };
}

$("threshold").oninput = applyThreshold;
