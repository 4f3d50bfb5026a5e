// What every part of the page needs. Whatever comes from a user or the server is set as text, never as HTML.

const PALETTE = ["#ff5ea8", "#00e5ff", "#ffd600", "#b284ff", "#ff8a30", "#60ff8c", "#70a8ff", "#ffbeaa"];

export const $ = (id) => document.getElementById(id);
export const stamp = (id) => $(id).content.firstElementChild.cloneNode(true);
export const element = (name, textContent) => Object.assign(document.createElement(name), { textContent });
export const count = (number, noun, plural = `${noun}s`) => `${number} ${number === 1 ? noun : plural}`;
export const colourAt = (place) => PALETTE[place % PALETTE.length];
/** What is typed as a list. */
export const phrases = () => $("phrases").value.split(/[,，、]/).map((phrase) => phrase.trim()).filter(Boolean);

/** An empty block of results under `title`. */
export function group(title, colour) {
  const section = stamp("group");
  section.style.setProperty("--colour", colour);
  section.querySelector("h3").textContent = title;
  return section;
}

/** Tells what `answer` holds, in the words of `summary`, with its warnings. */
export function describe(answer, summary) {
  const emulated = /^(emulator|ttsim)/.test(answer.device) ? "Times are those of emulating, and say nothing of a card." : "";
  const warnings = (answer.warnings ?? []).map((warning) => `Note: ${warning}.`);
  $("status").textContent = [summary, emulated, ...warnings].join(" ");
}

/** Shows milliseconds under their names. */
export function showTimings(parts) {
  $("timings").replaceChildren(...Object.entries(parts).map(([name, ms]) => {
    const pair = element("div", "");
    pair.append(element("dt", name), element("dd", ms < 1000 ? `${ms.toFixed(1)} ms` : `${(ms / 1000).toFixed(1)} s`));
    return pair;
  }));
}
