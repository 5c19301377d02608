// The client of the admin API.

const requestTimeoutMs = 10_000;

// HTTPError is a response with a status other than 2xx.
export class HTTPError extends Error {
  constructor(statusCode, message) {
    super(message);
    this.statusCode = statusCode;
  }
}

// isValidToken reports whether token is one word of printable ASCII, as the gateway requires.
export function isValidToken(token) {
  return /^[!-~]+$/.test(token);
}

export function buildServicePath(serviceName) {
  return "services/" + encodeURIComponent(serviceName);
}

// sendRequest sends a POST if there is a body, and a GET otherwise. It throws an HTTPError unless the status is 2xx.
async function sendRequest({ path, body }, token, signal) {
  const response = await fetch("api/" + path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: token ? { Authorization: "Bearer " + token } : {},
    signal,
  });
  if (response.ok) return response;
  // A reverse proxy in front of the listener responds with HTML.
  const failure = await response.json().catch(() => null);
  throw new HTTPError(response.status, failure?.error ?? `HTTP ${response.status} ${response.statusText}`);
}

export async function fetchJSON(request, token, signal = new AbortController().signal) {
  const response = await sendRequest(request, token, AbortSignal.any([signal, AbortSignal.timeout(requestTimeoutMs)]));
  return response.json();
}

// streamJSONLines yields the complete lines of each chunk of an NDJSON response, as an array of documents.
export async function* streamJSONLines(request, token, signal) {
  const response = await sendRequest(request, token, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (;;) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = (partialLine + value).split("\n");
    partialLine = lines.pop();
    yield lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}

export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
