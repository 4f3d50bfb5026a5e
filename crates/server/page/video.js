// A video: the browser decodes it, and each frame goes to the server as an image.

/** Seconds. A frame whose time was rounded down or up still counts as the one at that time. */
const ROUNDING = 0.001;
/** Seconds for which a video may show its last picture, if that states no longer a duration. */
const MAX_LAST_FRAME_SECONDS = 0.5;
/** How long a picture is waited for, since a hidden tab reports none. */
const PAINT_MS = 500;
/** Firefox stamps a `VideoFrame` with the player's whole seconds, and not with the frame's own microseconds. */
const STAMPS_FRAMES = !navigator.userAgent.includes("Firefox/");

export const isVideo = (file) =>
  /^(video|audio)\//.test(file.type) || /\.(mp4|m4v|mov|mkv|webm|avi|m?ts)$/i.test(file.name);

/** Waits for `event`. An error of the video, before or meanwhile, is thrown as `problem`. */
function until(video, event, problem) {
  return new Promise((resolve, reject) => {
    const fail = () => reject(new Error(`${problem} The commands lensing segment and lensing locate read more kinds.`));
    if (video.error) fail();
    video.addEventListener(event, resolve, { once: true });
    video.onerror = fail;
  });
}

export async function seek(video, seconds) {
  const problem = `This browser cannot decode the video at ${seconds.toFixed(2)} s; it may be damaged.`;
  if (video.readyState === video.HAVE_NOTHING) await until(video, "loadeddata", problem);
  const arrived = until(video, "seeked", problem);
  video.currentTime = seconds + ROUNDING;
  await arrived;
}

/** A decoder of its own, so that the one on the page can show any frame meanwhile. It must be closed. */
class Decoder {
  video = Object.assign(document.createElement("video"), { muted: true, preload: "auto" });

  async load(file) {
    const { video } = this;
    video.src = URL.createObjectURL(file);
    await this.painted(until(video, "loadeddata", "This browser cannot play the file."));
    if (!video.videoWidth) throw new Error("The file has only sound, or a picture that this browser cannot decode.");
    // A browser's own recording states no length until its end has been sought.
    if (video.duration === Infinity) await this.painted(seek(video, Number.MAX_SAFE_INTEGER));
  }

  /** Waits for `arrival` and for its picture: on a busy machine, the one before is still there when a seek ends. */
  async painted(arrival) {
    let callback = null;
    const presented = new Promise((resume) => (callback = this.video.requestVideoFrameCallback(resume)));
    await arrival;
    await Promise.race([presented, new Promise((resume) => setTimeout(resume, PAINT_MS))]);
    this.video.cancelVideoFrameCallback(callback);
  }

  /** Goes to the frame that a player shows at `seconds`, and tells when that `starts` and, if it says, `ends`. */
  async goTo(seconds) {
    await this.painted(seek(this.video, seconds));
    if (!STAMPS_FRAMES) return { starts: seconds, ends: seconds };
    const frame = new VideoFrame(this.video);
    const times = { starts: frame.timestamp / 1e6, ends: (frame.timestamp + frame.duration) / 1e6 };
    frame.close();
    return times;
  }

  /** Goes to the first frame that starts between `from` and `to`, and tells its time. Null if there is none. */
  async firstBetween(from, to) {
    const last = to - 2 * ROUNDING;
    const isEarlier = ({ starts }) => starts + ROUNDING < from;
    const atFrom = await this.goTo(from);
    if (!isEarlier(atFrom)) return atFrom.starts;
    if (atFrom.ends > from && atFrom.ends < last) {
      const next = await this.goTo(atFrom.ends);
      if (Math.abs(next.starts - atFrom.ends) <= ROUNDING) return next.starts;
    }
    // Where the rate varies, a frame's stated length is only a guess, so the frames are walked from the last one back.
    let first = null;
    for (
      let frame = await this.goTo(last);
      !isEarlier(frame) && frame.starts !== first;
      frame = await this.goTo(first - 2 * ROUNDING)
    ) {
      first = frame.starts;
    }
    if (first === null) this.checkNotTruncated(atFrom);
    else await this.goTo(first);
    return first;
  }

  /** Past the end of a truncated file, a browser may keep the last `frame` and report nothing. */
  checkNotTruncated(frame) {
    const { ended, duration, currentTime } = this.video;
    if (ended && duration - Math.max(currentTime, frame.ends) > MAX_LAST_FRAME_SECONDS) {
      throw new Error(
        `The pictures end by ${frame.ends.toFixed(2)} s of ${duration.toFixed(2)}; the video may be truncated.`,
      );
    }
  }

  png() {
    const canvas = new OffscreenCanvas(this.video.videoWidth, this.video.videoHeight);
    canvas.getContext("2d").drawImage(this.video, 0, 0, canvas.width, canvas.height);
    return canvas.convertToBlob();
  }

  close() {
    URL.revokeObjectURL(this.video.src);
    this.video.removeAttribute("src");
    this.video.load();
  }
}

async function withDecoder(file, use) {
  const decoder = new Decoder();
  try {
    await decoder.load(file);
    return await use(decoder);
  } finally {
    decoder.close();
  }
}

/** Its `width` and `height`, its `duration`, and the `seconds` of its first frame. */
export const probe = (file) =>
  withDecoder(file, async (decoder) => {
    const { videoWidth: width, videoHeight: height, duration } = decoder.video;
    return { width, height, duration, seconds: (await decoder.goTo(0)).starts };
  });

export const frameAt = (file, seconds) =>
  withDecoder(file, async (decoder) => {
    await decoder.goTo(seconds);
    return decoder.png();
  });

/**
 * Has `take` called with the time and a PNG of the first frame of each 1/`fps` of a second, as the commands choose
 * them: from the one that follows the frame at `after`, or from the start, until `end`. The frames at the rising
 * times of `also` are taken in their turn. The next is made while `take` works.
 */
export const eachFrame = (file, { fps, after, end, also = [] }, signal, take) =>
  withDecoder(file, async (decoder) => {
    const following = async (seconds) => {
      const first = seconds === undefined ? 0 : Math.floor((seconds + ROUNDING) * fps) + 1;
      for (let part = first; part === 0 || part / fps < end - ROUNDING; part++) {
        signal.throwIfAborted();
        const found = await decoder.firstBetween(part / fps, (part + 1) / fps);
        // A last frame may start where the video is said to end.
        if (found !== null && (found < end || end === decoder.video.duration))
          return { seconds: found, image: await decoder.png() };
      }
      return null;
    };
    const waiting = [...also];
    const takeUpTo = async (limit) => {
      while (waiting[0] <= limit) {
        const seconds = waiting.shift();
        if (seconds < limit) await take({ seconds, image: await frameAt(file, seconds) });
      }
    };
    for (let frame = await following(after); frame;) {
      const next = following(frame.seconds);
      // Its failure is thrown when its turn comes.
      next.catch(() => {});
      await takeUpTo(frame.seconds);
      await take(frame);
      frame = await next;
    }
    await takeUpTo(end);
  });
