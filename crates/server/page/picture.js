// The image or the video, what is drawn on it, and dragging a box over it. All coordinates are the image's pixels.

import { isVideo, load } from "./video.js";

const [picture, image, video, drawing, masks, examples, draft, tags] =
  ["picture", "image", "video", "drawing", "masks", "examples", "draft", "tags"].map((id) => document.getElementById(id));
/** A shorter drag, in pixels of the screen, is a click. */
const LEAST_DRAG = 6;
const TAG_HEIGHT = 18;

export const size = { width: 1, height: 1 };

export function setSize(width, height) {
  Object.assign(size, { width, height });
  drawing.setAttribute("viewBox", `0 0 ${width} ${height}`);
  picture.style.setProperty("--ratio", width / height);
}

/** Returns false if the browser cannot show an image, as most cannot a TIFF. A video that it cannot show is an error. */
export async function show(file) {
  [image, video].forEach(({ src }) => URL.revokeObjectURL(src));
  video.hidden = !isVideo(file);
  if (isVideo(file)) {
    picture.hidden = image.hidden = true;
    await load(video, URL.createObjectURL(file));
    setSize(video.videoWidth, video.videoHeight);
    picture.hidden = false;
    return true;
  }
  video.removeAttribute("src");
  video.load();
  image.src = URL.createObjectURL(file);
  const shown = await image.decode().then(() => true, () => false);
  image.hidden = !shown;
  setSize(...(shown ? [image.naturalWidth, image.naturalHeight] : [1600, 900]));
  picture.hidden = false;
  return shown;
}

function shape(name, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  Object.entries(attributes).forEach(([key, value]) => element.setAttribute(key, value));
  return element;
}

function rectangle([x0, y0, x1, y1], positive = true) {
  const [width, height] = [x1 - x0, y1 - y0].map((side) => Math.max(side, 0));
  return shape("rect", { x: x0, y: y0, width, height, class: positive ? "" : "unlike" });
}

/** An instance's mask as an SVG path. */
export function outline(instance) {
  return instance.mask_polygons.map((ring) => `M${ring.join(" ")}Z`).join("");
}

export function clearInstances() {
  masks.replaceChildren();
  tags.replaceChildren();
}

export function addInstance(instance, phrase, colour) {
  const shapes = [shape("path", { d: outline(instance) }), rectangle(instance.box_xyxy)];
  return add(shapes, instance.box_xyxy, `${phrase} ${instance.score.toFixed(2)}`, colour);
}

/** A box, or a point: a line of no length, whose round ends keep their size on the screen. */
export function addLocated({ label, box_xyxy, xy }, colour) {
  if (box_xyxy) return add([rectangle(box_xyxy)], box_xyxy, label, colour);
  const ends = { x1: xy[0], y1: xy[1], x2: xy[0], y2: xy[1] };
  return add([shape("line", { ...ends, class: "rim" }), shape("line", ends)], [...xy, ...xy], label, colour, "of-point");
}

/** Draws `shapes` with `text` above `edges`. Returns the functions that show or hide them and that make them stand out. */
function add(shapes, edges, text, colour, className = "") {
  const group = shape("g", {});
  group.append(...shapes);
  const tag = Object.assign(document.createElement("span"), { textContent: text, className });
  const [left, top, right] = edges.map((edge, at) => (100 * edge) / (at % 2 ? size.height : size.width));
  Object.assign(tag.style, left > 80 ? { right: `${Math.max(100 - right, 0)}%` } : { left: `${Math.max(left, 0)}%` });
  tag.style.bottom = `min(${100 - top}%, 100% - ${TAG_HEIGHT}px)`;
  [group, tag].forEach((element) => element.style.setProperty("--colour", colour));
  masks.append(group);
  tags.prepend(tag);
  return {
    setShown: (shown) => [group, tag].forEach((element) => element.toggleAttribute("hidden", !shown)),
    setLit: (lit) => group.classList.toggle("lit", lit),
  };
}

export function allowExamples(allowed) {
  drawing.classList.toggle("no-examples", !allowed);
}

export function drawExamples(boxes) {
  examples.replaceChildren(...boxes.map((box) => rectangle(box.edges, box.positive)));
}

function pixelAt({ clientX, clientY }) {
  const { left, top, width, height } = drawing.getBoundingClientRect();
  const within = (share, side) => Math.round(Math.min(Math.max(share, 0), 1) * side);
  return [within((clientX - left) / width, size.width), within((clientY - top) / height, size.height)];
}

/** Has `take` called with the edges of each box that is dragged. */
export function onDrag(isPositive, take) {
  let start = null;
  const edges = (event) => {
    const [[x0, y0], [x1, y1]] = [start, event].map(pixelAt);
    return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
  };
  drawing.onpointerdown = (event) => {
    if (event.button !== 0 || !event.isPrimary) return;
    start = event;
    drawing.setPointerCapture(event.pointerId);
  };
  drawing.onpointermove = (event) => {
    if (start) draft.replaceChildren(rectangle(edges(event), isPositive()));
  };
  drawing.onpointerup = (event) => {
    const moved = (axis) => Math.abs(event[axis] - start[axis]) >= LEAST_DRAG;
    if (start && moved("clientX") && moved("clientY")) take(edges(event));
  };
  drawing.onlostpointercapture = () => {
    start = null;
    draft.replaceChildren();
  };
}
