// The pages work without this file. It asks before a change of baseline, and keeps an open page current.
const REFRESH_MS = 10000;

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

function inUse(main) {
  const scrolled = [...main.querySelectorAll(".scroll")].some((box) => box.scrollLeft > 0);
  return scrolled || main.querySelector(":focus-visible") || !getSelection().isCollapsed;
}

async function refresh() {
  const main = document.querySelector("main[data-refresh]");
  if (!main || document.hidden) return;
  const offline = document.getElementById("offline");
  try {
    const response = await fetch(location.href, {
      headers: { Accept: "text/html" },
      signal: AbortSignal.timeout(REFRESH_MS),
    });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = response.ok && page.querySelector("main[data-refresh]");
    offline.hidden = Boolean(fresh);
    if (fresh && !inUse(main)) {
      main.replaceWith(fresh);
      document.title = page.title;
    }
  } catch {
    offline.hidden = false;
  }
}

setInterval(refresh, REFRESH_MS);
document.addEventListener("visibilitychange", refresh);
