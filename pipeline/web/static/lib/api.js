// Calls the HTTP API, once or again and again.

const TIMEOUT_MILLISECONDS = 60_000;

export const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

/** A query string. A list repeats its name, and what is null or empty is left out. */
export function queryString(query) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  return String(new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")));
}

export const apiUrl = (path, query = {}) => `api/${path}?${queryString(query)}`;

/** Returns the reply's JSON, a Blob for any other type, or null if it is empty. Throws a message for the user. */
export async function api(
  method,
  path,
  query = {},
  { body, signal = AbortSignal.timeout(TIMEOUT_MILLISECONDS) } = {},
) {
  let response, reply;
  try {
    const headers = body ? { "Content-Type": "application/json" } : {};
    response = await fetch(apiUrl(path, query), {
      method,
      headers,
      body: body && JSON.stringify(body),
      signal,
    });
    const isJson = response.headers.get("Content-Type")?.includes("json");
    reply = response.status === 204 ? null : await (isJson ? response.json() : response.blob());
  } catch {
    throw new Error("Tracklane is not answering.");
  }
  if (response.status === 401) location.reload(); // The server then shows its sign-in form.
  if (!response.ok) throw new Error(reply.error ?? `Tracklane is not answering (${response.status}).`);
  return reply;
}

/** Calls `work` every so often while the page can be seen, until `signal` aborts. Calls never overlap. */
export async function repeat(milliseconds, signal, work) {
  while (!signal?.aborted) {
    const pause = sleep(milliseconds);
    if (!document.hidden) await work();
    await pause;
  }
}

/** A JPEG that came in JSON. */
export const jpegBlob = (base64) =>
  new Blob([Uint8Array.from(atob(base64), (each) => each.charCodeAt(0))], { type: "image/jpeg" });

/**
 * Returns a function that awaits a request, and calls `show` with its `reply` or its `failure` unless that of a later
 * request has been shown. So once that function resolves, what is shown is at least as new as the request.
 */
export function showingInOrder(show) {
  let [asked, shown] = [0, 0];
  return async (request) => {
    const number = ++asked;
    const outcome = await request.then(
      (reply) => ({ reply }),
      (failure) => ({ failure }),
    );
    if (number < shown) return;
    shown = number;
    show(outcome);
  };
}
