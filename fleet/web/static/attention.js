// Counts what needs the person, and sends a notification for each thing that is new.
import { toast } from "./forms.js";
import { fetchPart } from "./parts.js";

const button = document.getElementById("notify");
const badge = document.getElementById("attention-count");
let known = null;
let isLoading = false;
let isWanted = false;

const notifies = () => localStorage.getItem("notify") === "on" && window.Notification?.permission === "granted";

export async function updateAttention() {
  isWanted = true;
  if (isLoading) return;
  isLoading = true;
  while (isWanted) {
    isWanted = false;
    await fetchPart("attention").then((part) => show([...part.children]), () => {});
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
  isLoading = false;
}

function show(items) {
  badge.hidden = !items.length;
  badge.textContent = items.length;
  document.title = items.length ? `(${items.length}) agent-fleet` : "agent-fleet";
  if (known && notifies()) items.filter((item) => !known.has(item.id)).slice(0, 5).forEach(notify);
  known = new Set(items.map((item) => item.id));
}

function notify(item) {
  try {
    new Notification(item.textContent, { tag: item.id }).onclick = () => {
      window.focus();
      location.hash = item.getAttribute("href");
    };
  } catch {
    toast(item.textContent); // A phone's browser may allow notifications only from a service worker.
  }
}

button.setAttribute("aria-pressed", notifies());
button.onclick = async () => {
  const turnsOn = !notifies();
  if (turnsOn && (await window.Notification?.requestPermission()) !== "granted") {
    toast("This browser does not allow notifications from this page. The tab's title still counts them.", "warning");
  }
  localStorage.setItem("notify", turnsOn ? "on" : "off");
  button.setAttribute("aria-pressed", notifies());
};
