// Following the clicked objects through a video, in a session on the server.

import * as objects from "./objects.js";
import { ask, byFollowing, endSession } from "./service.js";

/**
 * The question of a run, for the clicks as they are now. Each frame's answer also has the `ids` that have begun, and
 * the clicked objects that are `followed`.
 */
export function question() {
  const times = objects.times().sort((one, other) => one - other);
  if (!times.length) throw new Error("Click on an object first.");
  const marked = new Map(times.map((seconds) => [seconds, objects.at(seconds)]));
  const ids = new Set();
  let session = null;

  async function follow({ seconds, image }, signal) {
    const followed = marked.get(seconds) ?? [];
    for (const { number } of followed) ids.add(number);
    if (!ids.size) return {};
    const answer = await ask(byFollowing(session, followed), image, signal);
    ({ session, ...answer.found } = answer.found);
    // The server counts from the first click, and a download from the start.
    delete answer.found.frame;
    return { ...answer, ids: [...ids], followed };
  }

  const end = () => session && endSession(session);
  // A server has few sessions, so one that is left must not wait to expire.
  window.addEventListener("pagehide", end);
  function finish() {
    window.removeEventListener("pagehide", end);
    end();
  }
  return { title: "clicked objects", doing: "Following…", times, follow, finish };
}
