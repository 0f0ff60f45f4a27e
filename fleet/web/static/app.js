// Starts the web interface: sets the theme, signs in, and then loads the rest of the script.
import { isSignedIn, signOut, useLoginLink } from "./session.js";

const THEMES = ["system", "light", "dark"];
const themeButton = document.getElementById("theme");

function applyTheme(theme) {
  document.documentElement.dataset.theme = theme;
  themeButton.textContent = `Theme: ${theme}`;
}

applyTheme(localStorage.getItem("theme") ?? THEMES[0]);
themeButton.onclick = () => {
  const next = THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length];
  localStorage.setItem("theme", next);
  applyTheme(next);
};

const problem = await useLoginLink();
const wasSignedIn = isSignedIn();
// Unsent text is in localStorage, so a reload loses none.
const reloadIfChanged = () => isSignedIn() !== wasSignedIn && location.reload();
addEventListener("session-changed", reloadIfChanged);
addEventListener("storage", reloadIfChanged);
addEventListener("hashchange", () => location.hash.startsWith("#login=") && location.reload());

if (wasSignedIn) {
  await import("./main.js");
  const { toast } = await import("./forms.js");
  if (problem) toast(`${problem} You are still signed in as before.`, "warning");
  document.getElementById("sign-out").onclick = () => signOut().catch((failure) => toast(failure.message, "error"));
} else {
  const notice = document.getElementById("signed-out").content.cloneNode(true);
  notice.querySelector("[data-reason]").textContent = problem;
  document.getElementById("page").replaceChildren(notice);
}
