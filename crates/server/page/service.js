// Calls to the server. Addresses are relative, so that a proxy may put it below any path.

import { inWords } from "./errors.js";

const TOKEN = "lensing-token";

export function setToken(token) {
  if (!/^[!-~]+$/.test(token.trim()))
    throw new Error("A token has only plain letters, digits and signs, and no spaces.");
  sessionStorage.setItem(TOKEN, token.trim());
}

const failWith = (problem) => (error) => {
  throw error.name === "AbortError" ? error : new Error(problem);
};
const brokeOff = failWith("The server's answer broke off. Try again.");

/** An API error is thrown in the page's words, with its `status`. */
async function send(address, options) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(address, { ...options, headers }).catch(
    failWith("The server cannot be reached. Is it still running?"),
  );
  const { ok, status } = response;
  if (ok) return response;
  // Whoever has given no token yet has done nothing wrong, and is only asked for it.
  const message = status === 401 && !token ? "" : inWords(status, (await response.json().catch(() => null)) ?? {});
  throw Object.assign(new Error(message), { status });
}

export async function call(address, options = {}) {
  return (await send(address, options)).json().catch(brokeOff);
}

export async function sample() {
  const response = await send("page/sample.png");
  return new File([await response.blob().catch(brokeOff)], "sample.png");
}

/** The `image` as the models see it, perhaps smaller, and its full `width` and `height`. */
export async function preview(file, signal) {
  const response = await send("preview", { method: "POST", body: file, signal });
  const [width, height] = ["X-Width", "X-Height"].map((name) => Number(response.headers.get(name)));
  return { width, height, image: await response.blob().catch(brokeOff) };
}

/**
 * Puts a question about `image`. Gives what was `found`, when it was `started`, and the milliseconds of the
 * `roundTrip`.
 */
export async function ask({ address }, image, signal) {
  const started = performance.now();
  const found = await call(address, { method: "POST", body: image, signal });
  return { found, started, roundTrip: performance.now() - started };
}

/** Masks come as outlines, and what is transparent lies over white, as in the preview. */
const addressOf = (route, pairs) =>
  `${route.slice(1)}_raw?${new URLSearchParams([...pairs, ["mask_format", "polygons"], ["alpha", "white"]])}`;

export function byPhrases(route, { prompts, exemplars, threshold, maxInstances, tile, overlap }) {
  const pairs = [
    ...prompts.map((prompt) => ["prompts", prompt]),
    ...(exemplars.length ? [["exemplars", JSON.stringify(exemplars)]] : []),
    ["threshold", threshold],
    ["tile", tile],
    ...(overlap ? [["tile_overlap", overlap]] : []),
    ["max_instances", maxInstances],
  ];
  return { address: addressOf(route, pairs), title: prompts.join(", ") || "example boxes", doing: "Searching…" };
}

export function byClicks({ points, box }) {
  const marks = { points, ...(box && { box_xyxy: box }) };
  return {
    address: addressOf(
      "/click",
      Object.entries(marks).map(([name, value]) => [name, JSON.stringify(value)]),
    ),
    marks,
  };
}

/** `objects` are those that were clicked on this frame. Without a `session`, a video begins. */
export function byFollowing(session, objects) {
  const marks = objects.map((object) => ({ id: object.number, ...byClicks(object).marks }));
  return { address: addressOf("/track", [...(session ? [["session", session]] : []), ["objects", JSON.stringify(marks)]]) };
}

/** If this fails, the session expires. */
export const endSession = (session) => send(`track/${session}`, { method: "DELETE", keepalive: true }).catch(() => {});

export function byLocating(pairs, title) {
  return { address: addressOf("/locate", pairs), title, doing: "Locating…" };
}
