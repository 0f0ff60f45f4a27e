// Loads the parts of a page from the server, and updates them in place without losing the reader's place or text.
import { request } from "./session.js";

export const fromTemplate = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);

/** Return a part's HTML as a fragment. The server has escaped every text in it. */
export async function fetchPart(address) {
  const template = document.createElement("template");
  template.innerHTML = await (await request(`/ui/part/${address}`)).text();
  return template.content;
}

/** Make the children of `current` like those of `wanted`. A node is kept if it has the same id, or the same place. */
function morph(current, wanted) {
  const wantedIds = new Set([...wanted.children].map(idOf));
  const kept = new Map();
  for (const child of [...current.children].filter(idOf)) {
    if (wantedIds.has(idOf(child))) kept.set(idOf(child), child);
    else child.remove();
  }
  let cursor = current.firstChild;
  for (const node of [...wanted.childNodes]) {
    const isInPlace = cursor && !idOf(cursor) && isSameKind(cursor, node);
    const match = idOf(node) ? kept.get(idOf(node)) : isInPlace && cursor;
    // Text before a kept element is dropped, because moving the element past it would take its focus away.
    while (match && cursor && cursor !== match && !idOf(cursor)) cursor = removeAndGetNext(cursor);
    if (match && match === cursor) cursor = cursor.nextSibling;
    else current.insertBefore(match || node, cursor);
    if (match) update(match, node);
  }
  while (cursor) cursor = removeAndGetNext(cursor);
}

// A form's `id` property would be its field of that name.
const idOf = (node) => (node instanceof Element && node.getAttribute("id")) || "";

const isSameKind = (one, other) => one.nodeName === other.nodeName && one.dataset?.act === other.dataset?.act;

function removeAndGetNext(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function update(current, wanted) {
  if (!(current instanceof Element)) {
    if (current.data !== wanted.data) current.data = wanted.data;
    return;
  }
  if (current.hasAttribute("data-static")) return;
  for (const name of new Set([...current.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || name === "aria-busy" || value === current.getAttribute(name)) continue;
    if (value === null) current.removeAttribute(name);
    else current.setAttribute(name, value);
  }
  if (current.nodeName !== "TEXTAREA") morph(current, wanted);
}

const states = new WeakMap();

/** Load a part. While it is loading, further calls cause one more load after it. */
export async function load(part) {
  const state = states.get(part) ?? {};
  states.set(part, state);
  state.isWanted = true;
  if (state.isLoading) return;
  state.isLoading = true;
  if (!part.firstChild) part.append(fromTemplate("loading"));
  // A part in which a comment is being written is loaded once that is over.
  while (state.isWanted && part.isConnected && !part.querySelector(".editor")) {
    state.isWanted = false;
    const began = Date.now();
    await loadOnce(part, state);
    state.loadedAt = Date.now();
    // A part that is slow to make is asked for less often, so that a busy fleet leaves the server some rest.
    await new Promise((resolve) => setTimeout(resolve, Math.min(3000, 300 + state.loadedAt - began)));
  }
  part.toggleAttribute("data-stale", state.isWanted);
  state.isLoading = false;
}

async function loadOnce(part, state) {
  const focused = document.activeElement;
  try {
    const wanted = await fetchPart(part.dataset.part);
    if (part.querySelector(".editor")) return void (state.isWanted = true);
    if (state.hasContent) morph(part, wanted);
    else part.replaceChildren(wanted);
    state.hasContent = true;
  } catch (failure) {
    // While the server or the daemon is away, what is on the page is better than an error, and a banner says so.
    if (state.hasContent && [0, 503].includes(failure.status)) return;
    part.replaceChildren(failureNotice(failure));
    state.hasContent = false;
  }
  if (focused.isConnected && document.activeElement === document.body) focused.focus({ preventScroll: true });
  part.dispatchEvent(new Event("part-loaded", { bubbles: true }));
}

export function failureNotice(failure) {
  const notice = fromTemplate("failure");
  notice.querySelector("strong").textContent = failure.message;
  notice.querySelector("p").textContent = failure.hint;
  return notice;
}

/** Load the parts that depend on one of these topics, or whose time has come. Without topics, load every part. */
export function refresh(topics) {
  for (const part of document.querySelectorAll("[data-part]")) {
    const state = states.get(part) ?? {};
    const isDue = part.dataset.every && Date.now() - state.loadedAt > 1000 * part.dataset.every;
    const hasChanged = !topics || part.dataset.on.split(" ").some((topic) => topics.includes(topic));
    if (isDue || hasChanged || state.isWanted) load(part);
  }
}
