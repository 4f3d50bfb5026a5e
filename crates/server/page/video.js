// A video: the browser decodes it, and each frame goes to the server as an image.

import { $ } from "./elements.js";

/** Seconds. A frame whose time was rounded up still counts as the one at that time. */
const ROUNDING = 0.001;
/** Seconds for which a video may show its last picture. */
const LONGEST_LAST_FRAME = 0.5;

export const isVideo = (file) => /^(video|audio)\//.test(file.type) || /\.(mp4|m4v|mov|mkv|webm|avi|m?ts)$/i.test(file.name);

/** Waits for `event`. An error of the video, before or meanwhile, is thrown as `problem`. */
function until(video, event, problem) {
  return new Promise((resolve, reject) => {
    const fail = () => reject(new Error(`${problem} The commands lensing segment and lensing locate read more kinds.`));
    if (video.error) fail();
    video.addEventListener(event, resolve, { once: true });
    video.onerror = fail;
  });
}

export function seek(video, seconds) {
  const arrived = until(video, "seeked", `This browser cannot decode the video at ${seconds.toFixed(2)} s; it may be damaged.`);
  video.currentTime = seconds + ROUNDING;
  return arrived;
}

/** Has `video` show the first frame of what `address` holds. */
export async function load(video, address) {
  video.src = address;
  await until(video, "loadeddata", "This browser cannot play the file.");
  if (!video.videoWidth) throw new Error("The file has only sound, or a picture that this browser cannot decode.");
  // A browser's own recording states no length until its end has been sought.
  if (video.duration === Infinity) await seek(video, Number.MAX_SAFE_INTEGER).then(() => seek(video, 0));
}

/** How many frames the form asks for of the video that is shown, and how many of each second. */
export function plan() {
  const [fps, most] = [$("fps").valueAsNumber, $("max-seconds").valueAsNumber];
  if (!$("fps").checkValidity()) throw new Error("Give 0.01 to 120 frames a second.");
  if (!$("max-seconds").checkValidity()) throw new Error("Give a number of seconds above 0, or none for the whole video.");
  return { fps, total: Math.max(1, Math.ceil((Math.min($("video").duration, most || Infinity) - ROUNDING) * fps)) };
}

/** Yields each frame's time and a PNG of it. The next is made while the caller works on this one. */
export async function* frames(address, { fps, total }) {
  // It has a decoder of its own, so that the one on the page can show any frame meanwhile.
  const video = Object.assign(document.createElement("video"), { muted: true, preload: "auto" });
  try {
    await load(video, address);
    const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
    const grab = async (seconds) => {
      // Past the end of a truncated file, a browser may keep the last picture and report nothing.
      if (video.ended && seconds > 0 && video.duration - video.currentTime > LONGEST_LAST_FRAME) {
        throw new Error(`The pictures end by ${video.currentTime.toFixed(2)} s of ${video.duration.toFixed(2)}; the video may be truncated.`);
      }
      await seek(video, seconds);
      canvas.getContext("2d", { alpha: false }).drawImage(video, 0, 0, canvas.width, canvas.height);
      return { seconds, image: await canvas.convertToBlob() };
    };
    let next = grab(0);
    for (let taken = 1; next; taken++) {
      const frame = await next;
      next = taken < total ? grab(taken / fps) : null;
      // Its failure is thrown when its turn comes.
      next?.catch(() => {});
      yield frame;
    }
  } finally {
    video.removeAttribute("src");
    video.load();
  }
}
