// Keeps each `data-live` element up to date, by polling the page's own URL.
// A poll sends the version that the page shows, and gets 204 if nothing has changed.

const POLL_TIMEOUT_MS = 15_000;
const FOCUSABLE = "a, button, input, select, textarea, summary, [tabindex]";
// The HTML that each live child had when it arrived, before any script or typing changed it.
const sources = new WeakMap();
let pollTimer;
let isPolling = false;

/** Replace only the children that differ, so that the others keep their text and focus. */
function syncChildren(region, fresh) {
  const focusIndex = [...region.querySelectorAll(FOCUSABLE)].indexOf(document.activeElement);
  const old = [...region.children];
  const wanted = [...fresh.children].map((child) => {
    const index = old.findIndex((one) => sources.get(one) === child.outerHTML);
    return index < 0 ? child : old.splice(index, 1)[0];
  });
  old.forEach((child) => child.remove());
  wanted.forEach((child, index) => {
    if (region.children[index] !== child) region.insertBefore(child, region.children[index] ?? null);
    if (!sources.has(child)) {
      sources.set(child, child.outerHTML);
      announce("hmz:added", child);
    }
  });
  // Never onto a button, where the next key could stop a run or answer another question.
  const successor = region.querySelectorAll(FOCUSABLE)[focusIndex];
  if (document.activeElement === document.body && successor?.matches("a")) {
    successor.focus({ preventScroll: true });
  }
}

function showPage(page) {
  document.title = page.title;
  Object.assign(document.body.dataset, page.body.dataset);
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh) syncChildren(region, fresh);
  }
}

async function poll() {
  if (isPolling || document.hidden) return;
  clearTimeout(pollTimer);
  isPolling = true;
  const banner = document.getElementById("connection");
  const start = performance.now();
  let wait = 0;
  try {
    const response = await request(location.href, {
      headers: { "X-Hmz-Version": document.body.dataset.version },
      signal: AbortSignal.timeout(POLL_TIMEOUT_MS),
    });
    const hasChanged = response.status !== 204;
    if (hasChanged) showPage(parse(await response.text()));
    banner.hidden = true;
    announce("hmz:polled", { hasChanged });
    // A long run's page takes time to make, which the run itself may need.
    wait = 4 * (performance.now() - start);
  } catch (error) {
    banner.textContent = `${error.message} Trying again…`;
    banner.hidden = false;
    announce("hmz:offline");
  }
  isPolling = false;
  pollTimer = setTimeout(poll, Math.max(wait, Number(document.body.dataset.poll)));
}

if (document.body.dataset.poll) {
  for (const child of document.querySelectorAll("[data-live] > *")) {
    sources.set(child, child.outerHTML);
  }
  pollTimer = setTimeout(poll, Number(document.body.dataset.poll));
  document.addEventListener("hmz:acted", poll);
  document.addEventListener("visibilitychange", poll);
}
