// The API's errors, which name fields and headers, in the words of the page.

const BY_STATUS = {
  401: "The server does not accept this token.",
  408: "The upload was too slow, and the server gave up on it. Try again.",
};
/** What the page calls the fields that no control of its form is named after. */
const SUBJECTS = {
  image: "This image cannot be used",
  body: "This file cannot be sent",
  prompts: "What to find",
  queries: "What to find",
  exemplars: "An example box cannot be used",
  points: "A click cannot be used",
  box_xyxy: "The box cannot be used",
  objects: "An object cannot be followed",
  session: "The server's session cannot be used",
};

const sentence = (text) => text.replace(/^./, (first) => first.toUpperCase()).replace(/\.?$/, ".");

export function inWords(status, { detail, field }) {
  if (BY_STATUS[status]) return BY_STATUS[status];
  if (typeof detail !== "string") {
    return status === 414
      ? "There are too many phrases and marks for one request."
      : `The server failed to answer (status ${status}). Try again.`;
  }
  if (!field)
    return sentence(status === 503 ? `the server cannot take this now: ${detail}` : `the server failed: ${detail}`);
  const [name] = field.split(/[[.]/);
  if (name === "mask_format")
    return "The masks are too large to send. Ask for fewer things at once, or use a smaller image.";
  const subject = document.getElementsByName(name)[0]?.labels[0].firstChild.textContent ?? SUBJECTS[name];
  const problem = detail.slice(`${field}: `.length);
  return sentence(subject ? `${subject}: ${problem}` : problem);
}
