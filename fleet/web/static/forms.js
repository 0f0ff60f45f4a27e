// Runs the command of a form, shows its outcome, and keeps unsent text through updates and reloads.
import { fromTemplate, load } from "./parts.js";
import { request } from "./session.js";

const MAX_ATTACHED_BYTES = 10 * 2 ** 20;
// The hints of these errors name commands, so they are replaced by the page's own way to go on.
const HINTS_OF_LAND = {
  stale_proof: "Read the diff again, and then land.",
  conflict: "Choose \"Bring in the target's new commits\", which asks the worker to resolve the conflict.",
  check_failed: "Send the worker a remark that asks it to make the check pass.",
};

/** Remove the toasts that have been on the page for a while. */
export function clearOldToasts() {
  for (const element of document.querySelectorAll(".toast")) {
    if (Date.now() - element.dataset.at > 3000) element.remove();
  }
}

export function toast(text, kind = "") {
  const element = fromTemplate("toast");
  Object.assign(element.dataset, { kind, at: Date.now() });
  element.querySelector("p").textContent = text;
  element.querySelector("button").onclick = () => element.remove();
  document.getElementById("toasts").append(element);
  // An error or a warning stays until it is dismissed, or until the next action or page.
  if (!kind) setTimeout(() => element.remove(), 6000);
}

/** Run a command, and return its outcome. If it fails, show why and return null. */
export async function act(command, args, project) {
  const query = project ? `?${new URLSearchParams({ project })}` : "";
  clearOldToasts();
  try {
    const outcome = await (await request(`/ui/act/${command}${query}`, { body: args })).json();
    const warnings = outcome.result.landing?.warnings ?? outcome.result.warnings ?? [];
    if (args.dryRun && !outcome.result.landing.checks.length) warnings.push("No check was run, because none is set.");
    if (warnings.length) toast(warnings.join("\n"), "warning");
    return outcome;
  } catch (failure) {
    const doubt = failure.status ? "" : "The command may have been carried out, so look before you repeat it.";
    toast([failure.message, (command === "land" && HINTS_OF_LAND[failure.code]) || failure.hint, doubt].filter(Boolean).join("\n"), "error");
    return null;
  }
}

async function encoded(file) {
  const reader = new FileReader();
  await new Promise((resolve, reject) => Object.assign(reader, { onload: resolve, onerror: reject }).readAsDataURL(file));
  return `${file.name}/base64,${file.size ? reader.result.slice(reader.result.lastIndexOf(",") + 1) : ""}`;
}

/** Return a form's fields as a command's arguments. An empty field is left out. */
async function argumentsOf(form, submitter) {
  const args = {};
  for (const field of form.querySelectorAll("[name]")) {
    if (field.nodeName === "BUTTON" && field !== submitter) continue;
    const type = field.dataset.type ?? field.type;
    if (type === "checkbox" ? !field.checked : !field.value) continue;
    if (type === "file") {
      const files = [...field.files];
      if (files.reduce((sum, file) => sum + file.size, 0) > MAX_ATTACHED_BYTES) {
        throw new Error("The files of one message may have 10 MiB in all.");
      }
      args[field.name] = await Promise.all(files.map(encoded));
    } else if (type === "checkbox" || type === "flag") args[field.name] = true;
    else args[field.name] = type === "number" ? Number(field.value) : field.value;
  }
  return args;
}

/** Return the git tree of the work that the page shows, which is all that may land. */
function shownTree() {
  const tree = document.querySelector("[data-tree]")?.dataset.tree;
  if (!tree) throw new Error('Nothing was landed. Choose "What would land now", read it, and then land.');
  return tree;
}

async function submit(form, submitter) {
  const { act: command, project, confirm: question, then } = form.dataset;
  if (form.hasAttribute("aria-busy") || (question && !confirm(question))) return;
  form.setAttribute("aria-busy", "true");
  try {
    const args = await argumentsOf(form, submitter);
    if (command === "land" && !args.dryRun) {
      args.tree = shownTree();
      if (!confirm(`${form.querySelector("select").selectedOptions[0].text}?`)) return;
    }
    if (command === "review-send" && [...document.querySelectorAll(".editor textarea")].some((each) => each.value)) {
      throw new Error("A comment is still open. Add it or cancel it, and then send.");
    }
    const outcome = await act(command, args, project);
    if (!outcome) return;
    for (const field of form.querySelectorAll("[data-draft], [type=file]")) {
      const hasNewerText = field.nodeName === "TEXTAREA" && field.value !== (args[field.name] ?? "");
      if (hasNewerText || "kept" in field.dataset) continue;
      localStorage.removeItem(`draft ${field.dataset.draft}`);
      if (field.type !== "checkbox") field.value = "";
    }
    if (!("quiet" in form.dataset)) toast(outcome.text || "Done.");
    form.dispatchEvent(new Event("acted", { bubbles: true }));
    if (then) location.hash = `#/${then}?${new URLSearchParams({ id: outcome.result[then].id })}`;
  } catch (error) {
    toast(error.message ?? "A file could not be read.", "error");
  } finally {
    form.removeAttribute("aria-busy");
  }
}

function go(form) {
  const fields = [...new FormData(form)].filter(([, value]) => value);
  location.hash = `#/${form.dataset.go}?${new URLSearchParams(fields)}`;
}

function saveDraft(field) {
  if (!field.dataset.draft) return;
  const value = field.type === "checkbox" ? String(field.checked) : field.value;
  if (value) localStorage.setItem(`draft ${field.dataset.draft}`, value);
  else localStorage.removeItem(`draft ${field.dataset.draft}`);
}

/** Give the fields the texts and the choices that they had when the reader left them. */
export function restoreDrafts(root) {
  for (const field of root.querySelectorAll("[data-draft]")) {
    const saved = localStorage.getItem(`draft ${field.dataset.draft}`);
    if (saved === null) continue;
    if (field.type === "checkbox") field.checked = saved === "true";
    else if (field.nodeName !== "SELECT") field.value ||= saved;
    else {
      // If this project lacks the choice, it is still sent, and gets an error. Falling back could give wider rights.
      if (![...field.options].some((option) => option.value === saved)) field.add(new Option(saved));
      field.value = saved;
    }
  }
  const form = root.querySelector("[data-preview]");
  if (form) previewRoute(form);
}

/** Show the route that the form for new work would take as it is filled in now. */
function previewRoute(section) {
  const part = document.querySelector('[data-part^="new/route"]');
  const [path, query] = section.dataset.preview.split("?");
  const values = new URLSearchParams(query);
  for (const field of section.querySelectorAll("[data-routes]")) {
    if (field.type !== "checkbox" || field.checked) values.set(field.name, field.value);
  }
  part.dataset.part = `${path}?${values}`;
  load(part);
}

addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.dataset.go) go(event.target);
  else submit(event.target, event.submitter);
});
addEventListener("input", ({ target }) => saveDraft(target));
addEventListener("change", ({ target }) => {
  if (target.matches("[data-go] select")) go(target.form);
  if (target.matches("[data-routes]")) previewRoute(target.closest("[data-preview]"));
});
addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.matches("textarea")) {
    event.target.form.requestSubmit();
  }
});
