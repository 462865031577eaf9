// @ts-check
// Every page works without this. It adds live updates, local times, the theme switch, copying and loading states.

const REFRESH_MS = 1500;
const root = document.documentElement;
const lastSignOut = localStorage.getItem("signedOutAt");
const localTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

// Before the first paint, so that the other theme does not flash.
root.dataset.theme = localStorage.getItem("theme") ?? "";

/** @param {ParentNode} within */
function enhance(within) {
  for (const time of within.querySelectorAll("time")) time.textContent = localTime.format(new Date(time.dateTime));
  for (const button of within.querySelectorAll("button[hidden]")) button.removeAttribute("hidden");
}

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

/** @param {Element} button */
async function copy(button) {
  const text = button.previousElementSibling;
  if (!text) return;
  getSelection()?.selectAllChildren(text);
  // Over plain HTTP a page has no clipboard.
  const copied = await navigator.clipboard?.writeText(text.textContent ?? "").then(() => true, () => false);
  button.textContent = copied ? "Copied" : "Selected: now copy it";
}

/**
 * Replaces what differs and leaves the rest, so that focus, selection and scrolling stay.
 * @param {Element} shown
 * @param {Element} fresh
 */
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  const [old, next] = [[...shown.childNodes], [...fresh.childNodes]];
  if (!shown.cloneNode().isEqualNode(fresh.cloneNode())) return shown.replaceWith(fresh);
  for (const [place, node] of next.entries()) {
    const own = old[place];
    if (!own) shown.append(node);
    else if (own instanceof Element && node instanceof Element) update(own, node);
    else if (!own.isEqualNode(node)) own.replaceWith(node);
  }
  for (const left of old.slice(next.length)) left.remove();
}

/** @param {string} words */
function tell(words) {
  const status = document.querySelector(".connection");
  if (status && status.textContent !== words) status.textContent = words;
}

async function refresh() {
  const reply = await fetch(location.href);
  if (reply.redirected || reply.status === 404) return location.reload();
  if (!reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const [shown, fresh] = [document, page].map((own) => own.querySelector("main"));
  if (!shown || !fresh || root.classList.contains("loading")) return;
  enhance(fresh);
  shown.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
  update(shown, fresh);
  document.title = page.title;
}

function keepLive() {
  if (!document.querySelector("main[data-live]")) return;
  setTimeout(async () => {
    try {
      if (!document.hidden) await refresh();
      tell("");
    } catch {
      tell("evalfarm does not answer, so this page may be out of date. It keeps trying. Check that evalfarm serve is running.");
    }
    keepLive();
  }, REFRESH_MS);
}

addEventListener("click", ({ target }) => {
  const button = target instanceof Element ? target.closest("button") : null;
  if (button?.matches(".theme")) switchTheme();
  if (button?.matches(".copy")) void copy(button);
});

addEventListener("submit", (event) => {
  const button = event.submitter;
  if (button?.ariaDisabled) return event.preventDefault();
  root.classList.add("loading");
  if (button?.closest(".sign-out")) localStorage.setItem("signedOutAt", String(Date.now()));
  if (!button?.dataset.busy) return;
  button.dataset.idle = button.textContent ?? "";
  button.textContent = button.dataset.busy;
  button.ariaDisabled = "true";
});

// The browser's Back button brings a page back as it was left.
addEventListener("pageshow", () => {
  root.classList.remove("loading");
  for (const button of document.querySelectorAll("button")) {
    if (!button.ariaDisabled) continue;
    button.textContent = button.dataset.idle ?? "";
    button.ariaDisabled = null;
  }
});

// Some browsers keep a page in memory for Back, even one that they were told not to store.
addEventListener("pageshow", () => {
  if (localStorage.getItem("signedOutAt") === lastSignOut) return;
  document.body.replaceChildren();
  location.reload();
});

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  const box = document.querySelector("input[type=search]");
  if (box instanceof HTMLInputElement) box.focus();
  else location.assign("/search");
});

addEventListener("DOMContentLoaded", () => {
  // Coming back to a form's reply then fetches it, and does not send the form again.
  const keptAt = document.body.dataset.keptAt;
  if (keptAt) history.replaceState(null, "", keptAt);
  enhance(document);
  keepLive();
});
