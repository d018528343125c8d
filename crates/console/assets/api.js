// Calls to the console's server, each with the token.

/** Moves a token out of the address bar, into storage that only this tab and this port can read. */
export function takeToken() {
  const token = /^#token=(\w*)/.exec(location.hash)?.[1];
  if (token === undefined) return false;
  sessionStorage.setItem("token", token);
  history.replaceState(null, "", "/");
  return true;
}

const authorization = () => `Bearer ${sessionStorage.getItem("token")}`;

const AWAY = { cause: "the console does not answer", hint: "check that `veilbus console` is still running" };

/** Like all here, it fails with `{cause, hint}`. */
async function post(route, body, signal) {
  const options = {
    method: "POST",
    headers: { authorization: authorization() },
    body: JSON.stringify(body),
    signal,
  };
  const response = await fetch(`/api/${route}`, options).catch(() => Promise.reject(AWAY));
  if (!response.ok) throw await response.json().catch(() => AWAY);
  return response;
}

export const call = async (route, body) => (await post(route, body)).json().catch(() => Promise.reject(AWAY));

/** Yields an empty array once the feed is attached, and then its events, as many at a time as have come. */
export async function* feed(wanted, signal) {
  const reader = (await post("feed", wanted, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  yield [];
  for (let rest = ""; ;) {
    const { value, done } = await reader.read().catch(() => Promise.reject(AWAY));
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    yield lines.map((line) => JSON.parse(line));
  }
}

/** Publishes a string or a file, which the browser reads from disk as it goes. `fetch` would show no progress. */
export function publish(labels, payload, { onProgress, signal } = {}) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", "/api/message");
    request.setRequestHeader("authorization", authorization());
    request.responseType = "json";
    request.upload.onprogress = ({ loaded, total }) => onProgress?.(loaded / total);
    request.onload = () =>
      request.status === 200 ? resolve(request.response) : reject(request.response ?? AWAY);
    request.onerror = () =>
      reject({ ...AWAY, cause: "the console does not answer, or the file cannot be read" });
    request.onabort = () => reject({ cause: "you cancelled it" });
    signal?.addEventListener("abort", () => request.abort());
    request.send(new Blob([JSON.stringify(labels), "\n", payload]));
  });
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
