// Calls to the console's server, each with the token. Every function here fails with a `Failure`.

/** Moves a token out of the address bar, into storage that only this tab and this port can read. */
export function takeToken() {
  const token = /^#token=(\w*)/.exec(location.hash)?.[1];
  if (token === undefined) return false;
  sessionStorage.setItem("token", token);
  history.replaceState(null, "", "/");
  return true;
}

export const authorization = () => `Bearer ${sessionStorage.getItem("token")}`;

/** @type {Failure} */
export const AWAY = {
  cause: "the console does not answer",
  hint: "check that `veilbus console` is still running",
  is_unanswered: true,
};

const unanswered = () => Promise.reject(AWAY);

/**
 * @param {string} route
 * @param {unknown} body
 * @param {AbortSignal} [signal]
 */
async function post(route, body, signal) {
  const options = {
    method: "POST",
    headers: { authorization: authorization() },
    body: JSON.stringify(body ?? null),
    signal,
  };
  const response = await fetch(`/api/${route}`, options).catch(unanswered);
  if (!response.ok) throw await response.json().catch(() => AWAY);
  return response;
}

/**
 * @param {string} route
 * @param {unknown} [body]
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function call(route, body, signal) {
  const response = await post(route, body, signal);
  return response.json().catch(unanswered);
}

/**
 * Yields an empty array once the answer has begun, and then its lines of JSON, as many at a time as have come.
 * @param {string} route
 * @param {unknown} body
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<any[]>}
 */
export async function* stream(route, body, signal) {
  const response = await post(route, body, signal);
  if (!response.body) throw AWAY;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  yield [];
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read().catch(unanswered);
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    yield lines.map((line) => JSON.parse(line));
  }
}

/** @param {number} ms */
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
