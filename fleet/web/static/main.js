// Shows the page that the address names, and keeps it up to date from the server's stream of changes.
import { updateAttention } from "./attention.js";
import { clearOldToasts, restoreDrafts } from "./forms.js";
import { failureNotice, fetchPart, fromTemplate, refresh } from "./parts.js";
import "./review.js";
import { request } from "./session.js";
import { updateTranscript } from "./worker.js";

const PAGES = ["overview", "worker", "review", "new", "board", "task", "run", "usage"];
// The server says something at least every 5 seconds, so a longer silence means that the connection is dead.
const SILENCE_MS = 15000;
const page = document.getElementById("page");
const offline = document.getElementById("offline");
let lastNavigation = 0;

async function showPage() {
  const navigation = ++lastNavigation;
  const [named, query = ""] = location.hash.slice(2).split("?");
  const name = PAGES.includes(named) ? named : "overview";
  for (const link of document.querySelectorAll("[data-pages]")) {
    link.ariaCurrent = link.dataset.pages.split(" ").includes(name) ? "page" : null;
  }
  clearOldToasts();
  page.replaceChildren(fromTemplate("loading"));
  const content = await fetchPart(`${name}?${query}`).catch(failureNotice);
  if (navigation !== lastNavigation) return;
  page.replaceChildren(content);
  if (navigation > 1) page.focus({ preventScroll: true });
  scrollTo(0, 0);
  restoreDrafts(page);
  refresh();
  updateTranscript();
}

/** Update what depends on these topics. Without topics, update everything. A hidden tab only counts what needs you. */
function onChanges(topics) {
  if (!topics || topics.includes("attention")) updateAttention();
  if (document.hidden) return;
  refresh(topics);
  updateTranscript(topics);
}

async function readChanges(connection, onConnected) {
  const reader = (await request("/ui/changes", connection)).body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  let isFirst = true;
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    connection.heardAt = Date.now();
    const events = (unread + chunk.value).split("\n\n");
    unread = events.pop();
    for (const event of events.filter((each) => each.startsWith("data: "))) {
      if (isFirst) onConnected();
      else onChanges(JSON.parse(event.slice("data: ".length)).topics);
      isFirst = false;
    }
  }
}

async function followChanges() {
  for (;;) {
    const controller = new AbortController();
    const connection = { signal: controller.signal, heardAt: Date.now() };
    const watchdog = setInterval(() => Date.now() - connection.heardAt > SILENCE_MS && controller.abort(), 1000);
    await readChanges(connection, () => {
      const wasOffline = !offline.hidden;
      offline.hidden = true;
      if (wasOffline && page.querySelector(":scope > [role=alert]")) showPage();
      onChanges();
    }).catch(() => {});
    clearInterval(watchdog);
    offline.hidden = false;
    await new Promise((resolve) => setTimeout(resolve, 2000));
  }
}

addEventListener("hashchange", () => location.hash.startsWith("#login=") || showPage());
addEventListener("part-loaded", ({ target }) => restoreDrafts(target));
addEventListener("acted", () => setTimeout(() => onChanges(["fleet", "attention"])));
addEventListener("visibilitychange", () => document.hidden || onChanges());
addEventListener("click", (event) => {
  if (event.target.matches("[data-retry]")) showPage();
  const link = event.target.closest(".prose a");
  if (link) Object.assign(link, { target: "_blank", rel: "noopener noreferrer" });
});
document.getElementById("skip").onclick = () => page.focus();
document.getElementById("sidebar").hidden = false;
showPage();
followChanges();
