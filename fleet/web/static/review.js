// Puts the stored comments and "reviewed" marks on a diff, and lets the reader add them with a mouse or a keyboard.
import { act, restoreDrafts } from "./forms.js";
import { fromTemplate } from "./parts.js";

const QUOTE_CHARS = 300;
const LINE_BUTTONS = ".number button";

const codeOf = (button) => {
  const cell = button.parentElement.nextElementSibling;
  return (cell.matches(".code") ? cell : cell.nextElementSibling).textContent;
};

const cutQuote = (text) => [...text].slice(0, QUOTE_CHARS).join("");

/** Add a row with this content across the table, below a line. */
function addRowBelow(button, content, className) {
  const row = Object.assign(document.createElement("tr"), { className });
  const cell = row.insertCell();
  cell.colSpan = button.closest("table").querySelectorAll("col").length;
  cell.append(content);
  button.closest("tr").after(row);
}

/** Return the button of the line that a comment is on, or of the nearest line with the same text if it has moved. */
function lineOf(file, { side, line, quote }) {
  const distance = (button) => Math.abs(button.textContent - line);
  const buttons = [...file.querySelectorAll(`button[data-side="${side}"]`)];
  const hasQuote = (button) => cutQuote(codeOf(button)).trim() === quote.trim();
  return buttons.filter(hasQuote).sort((one, other) => distance(one) - distance(other))[0];
}

function fold(file, isFolded) {
  file.classList.toggle("folded", isFolded);
  file.querySelector("[data-fold]").setAttribute("aria-expanded", !isFolded);
  // An editor that nobody can see would keep the diff from being updated. Its text is saved, and comes back.
  if (isFolded) for (const row of file.querySelectorAll(".editor-row")) row.remove();
  else reopenDrafts(file);
}

const draftPrefix = (file) => `comment ${JSON.stringify([file.closest("[data-review]").dataset.review, file.dataset.path])} `;

/** Open an editor for each comment on a file that was being written when the page was left. */
function reopenDrafts(file) {
  const prefix = `draft ${draftPrefix(file)}`;
  for (const key of Object.keys(localStorage).filter((each) => each.startsWith(prefix))) {
    const button = lineOf(file, JSON.parse(key.slice(prefix.length)));
    if (button) openEditor(button, key.slice("draft ".length));
  }
}

function decorate(review) {
  const pane = review.querySelector("[data-marks]");
  const files = [...review.querySelectorAll(".file")];
  if (!pane) return;
  const marks = new Set(pane.dataset.marks.split(" "));
  for (const file of files) {
    const isReviewed = marks.has(file.dataset.digest);
    if (file.dataset.marked !== String(isReviewed)) {
      file.dataset.marked = file.querySelector("[data-reviewed]").checked = isReviewed;
      fold(file, isReviewed);
    }
    review.querySelector(`[data-show="${file.dataset.digest}"]`).classList.toggle("done", isReviewed);
    // One line of each file is a stop for Tab, and the arrow keys reach the others.
    if (!file.querySelector('[tabindex="0"]')) file.querySelector(LINE_BUTTONS)?.setAttribute("tabindex", 0);
  }
  const progress = review.querySelector("[data-progress]");
  const count = files.filter((file) => marks.has(file.dataset.digest)).length;
  if (progress) progress.textContent = files.length ? `${count} of ${files.length} reviewed` : "";
  for (const row of review.querySelectorAll(".comment-row")) row.remove();
  for (const comment of [...pane.querySelectorAll(".comment")].reverse()) {
    const file = files.find((each) => each.dataset.path === comment.dataset.path);
    const button = file && lineOf(file, comment.dataset);
    if (button) addRowBelow(button, comment.querySelector("p").cloneNode(true), "comment-row");
  }
}

function openEditor(button, draftKey) {
  const review = button.closest("[data-review]");
  if ("readOnly" in review.dataset) return;
  const open = button.closest("tr").nextElementSibling?.querySelector(".editor textarea");
  if (open) return draftKey || open.focus();
  const editor = fromTemplate("comment-editor");
  const { path } = button.closest(".file").dataset;
  const isOld = button.dataset.side === "old";
  const values = { id: review.dataset.review, path, line: button.textContent, old: isOld ? "1" : "", quote: codeOf(button) };
  for (const [name, value] of Object.entries(values)) editor.querySelector(`[name=${name}]`).value = value;
  const text = editor.querySelector("textarea");
  const place = { side: button.dataset.side, line: values.line, quote: cutQuote(values.quote) };
  text.dataset.draft = draftKey ?? draftPrefix(button.closest(".file")) + JSON.stringify(place);
  const close = () => {
    editor.closest("tr").remove();
    button.focus();
  };
  editor.querySelector("[data-cancel]").onclick = () => {
    localStorage.removeItem(`draft ${text.dataset.draft}`);
    close();
  };
  editor.addEventListener("keydown", (event) => event.key === "Escape" && close());
  editor.addEventListener("acted", () => text.value || setTimeout(close));
  addRowBelow(button, editor, "editor-row");
  restoreDrafts(editor);
  if (!draftKey) text.focus();
}

async function mark(box) {
  const file = box.closest(".file");
  const args = { id: box.closest("[data-review]").dataset.review, digest: file.dataset.digest };
  if (!(await act("review-mark", box.checked ? { ...args, reviewed: true } : args))) box.checked = !box.checked;
}

addEventListener("part-loaded", ({ target }) => {
  const review = target.closest("[data-review]");
  if (review) decorate(review);
});
addEventListener("change", ({ target }) => target.matches("[data-reviewed]") && mark(target));
addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.matches(LINE_BUTTONS)) openEditor(button);
  if (button?.matches("[data-fold]")) fold(button.closest(".file"), button.getAttribute("aria-expanded") === "true");
  if (button?.dataset.show) {
    const file = document.getElementById(`file-${button.dataset.show}`);
    fold(file, false);
    file.scrollIntoView();
    file.querySelector("[data-fold]").focus({ preventScroll: true });
  }
});
addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !event.target.matches(LINE_BUTTONS)) return;
  const buttons = [...event.target.closest(".file").querySelectorAll(LINE_BUTTONS)];
  const next = buttons[buttons.indexOf(event.target) + step];
  if (!next) return;
  event.preventDefault();
  event.target.tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
});
