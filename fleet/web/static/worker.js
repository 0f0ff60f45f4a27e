// Fills a worker's transcript a page at a time, and loads its artifacts.
import { toast } from "./forms.js";
import { failureNotice, fetchPart } from "./parts.js";
import { request } from "./session.js";

// While the reader follows the end, a list of more entries than this is cut back to its last page.
const MOST_ENTRIES = 3000;
const states = new WeakMap();

async function fetchEntries(list, range) {
  const entries = await fetchPart(`worker/transcript?${new URLSearchParams({ id: list.dataset.transcript, ...range })}`);
  for (const time of entries.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    time.textContent = at.toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });
    time.title = at.toLocaleString();
  }
  return entries;
}

/** Append the entries that are new. The view follows them only if the reader is at the end. */
export async function updateTranscript(topics) {
  const list = document.querySelector("[data-transcript]");
  if (!list || (topics && !topics.includes(`worker:${list.dataset.transcript}`))) return;
  const state = states.get(list) ?? {};
  states.set(list, state);
  state.isWanted = true;
  if (state.isLoading) return;
  state.isLoading = true;
  try {
    while (state.isWanted && list.isConnected) {
      state.isWanted = false;
      const after = list.lastElementChild?.dataset.seq;
      const entries = await fetchEntries(list, after ? { after } : {});
      state.isWanted ||= entries.querySelector("[data-more]") !== null;
      const isAtEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 60;
      if (!after) list.replaceChildren();
      list.append(entries);
      if (isAtEnd && list.children.length > MOST_ENTRIES) await showOnlyEnd(list);
      if (isAtEnd) list.scrollTop = list.scrollHeight;
    }
  } catch (failure) {
    if (!list.querySelector("[data-seq]")) list.replaceChildren(failureNotice(failure));
    else if (failure.status) toast(`The transcript could not be updated: ${failure.message}`, "error");
  } finally {
    state.isLoading = false;
  }
}

async function showOnlyEnd(list) {
  list.replaceChildren(await fetchEntries(list, {}));
}

async function showEarlier(button) {
  const list = button.closest("[data-transcript]");
  button.disabled = true;
  try {
    const entries = await fetchEntries(list, { before: button.dataset.earlier });
    const fromEnd = list.scrollHeight - list.scrollTop;
    button.parentElement.replaceWith(entries);
    list.scrollTop = list.scrollHeight - fromEnd;
    list.focus({ preventScroll: true });
  } catch (failure) {
    button.disabled = false;
    toast(failure.message, "error");
  }
}

// A blob has this page's origin, so its type is never one in which a browser would run a script.
async function blobAddress(address, type) {
  return URL.createObjectURL(new Blob([await (await request(address)).arrayBuffer()], { type }));
}

async function download({ download: address, name }) {
  try {
    const href = await blobAddress(address, "application/octet-stream");
    Object.assign(document.createElement("a"), { href, download: name }).click();
  } catch (failure) {
    toast(`${failure.message}\n${failure.hint}`, "error");
  }
}

addEventListener("click", ({ target }) => {
  if (target.dataset.earlier) showEarlier(target);
  if (target.dataset.download) download(target.dataset);
  if (target.dataset.image) window.open(target.src, "_blank", "noopener");
});
addEventListener("part-loaded", ({ target }) => {
  for (const image of target.querySelectorAll("[data-image]:not([src])")) {
    blobAddress(image.dataset.image, image.dataset.type).then((address) => (image.src = address), () => image.remove());
  }
});
