// Calls to the server. Addresses are relative, so that a proxy may put it below any path.

const TOKEN = "lensing-token";

export function setToken(token) {
  sessionStorage.setItem(TOKEN, token.trim());
}

/** Gives the answer's JSON. A refusal is thrown with its `detail` as the message, and its `status`. */
export async function call(route, options = {}) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(route, { ...options, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached. Is it still running?");
  });
  const body = await response.json().catch(() => ({}));
  if (!response.ok) {
    const message = body.detail ?? `The server answered with status ${response.status}.`;
    throw Object.assign(new Error(message), { status: response.status });
  }
  return body;
}

/** Asks for all that scores above `floor`, so that the threshold can move without another run. */
export function segment(file, { prompts, exemplars, floor }, signal) {
  const query = new URLSearchParams([
    ...prompts.map((prompt) => ["prompts", prompt]),
    ["exemplars", JSON.stringify(exemplars)],
    ["threshold", floor],
    ["max_instances", 200],
    ["mask_format", "polygons"],
  ]);
  return call(`predict_raw?${query}`, { method: "POST", body: file, signal });
}

export function locate(file, question, signal) {
  return call(`locate_raw?${new URLSearchParams(question)}`, { method: "POST", body: file, signal });
}
