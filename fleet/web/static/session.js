// Signs the browser in, and sends its secret with each request.
// The secret is in localStorage, which belongs to one port. A cookie would also go to a worker's dev server.

export class Failure extends Error {
  constructor({ code, message, hint }, status) {
    super(message);
    this.code = code;
    this.hint = hint || "";
    this.status = status;
  }
}

/** Send a request, as a POST if it has a body. Return the response, or throw a Failure. */
export async function request(address, { body, signal } = {}) {
  const session = localStorage.getItem("session");
  const headers = session ? { Authorization: `Bearer ${session}` } : {};
  const post = body && { method: "POST", body: JSON.stringify(body) };
  let response;
  try {
    response = await fetch(address, { headers, signal, credentials: "omit", ...post });
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new Failure({ message: "The server does not answer.", hint: "Check that `agent_fleet web` is running." }, 0);
  }
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  if (["unauthorized", "too_many_logins"].includes(error?.code) && address !== "/ui/login") {
    if (localStorage.getItem("session") === session) localStorage.removeItem("session");
    dispatchEvent(new Event("session-changed"));
  }
  throw new Failure(error ?? { message: `The server answered with status ${response.status}.` }, response.status);
}

/** Use the login link in the page's address, if there is one. Return why it failed, or "". */
export async function useLoginLink() {
  const link = new URLSearchParams(location.hash.slice(1)).get("login");
  history.replaceState(null, "", `/ui${link ? "" : location.hash}`);
  if (!link) return "";
  try {
    const response = await request("/ui/login", { body: { link } });
    localStorage.setItem("session", (await response.json()).session);
    return "";
  } catch (failure) {
    return [401, 429].includes(failure.status) ? "That link has expired, or has been used." : failure.message;
  }
}

export const isSignedIn = () => localStorage.getItem("session") !== null;

export async function signOut() {
  await request("/ui/logout", { body: {} });
  localStorage.clear();
  dispatchEvent(new Event("session-changed"));
}
