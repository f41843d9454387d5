// What the other files use. They are joined into one module, so these names are visible in each.

const REQUEST_TIMEOUT_MS = 120_000;

/** Fetch a URL of this page. Throws an Error whose message is for the user. */
async function request(url, options = {}) {
  let response;
  try {
    response = await fetch(url, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS), ...options });
  } catch {
    throw new Error("Cannot reach hmz web.");
  }
  if (!response.ok) {
    const message = await response.text();
    throw new Error(message.charAt(0).toUpperCase() + message.slice(1));
  }
  return response;
}

/** Parse HTML that the server rendered. */
function parse(html) {
  return new DOMParser().parseFromString(html, "text/html");
}

function announce(name, detail) {
  document.dispatchEvent(new CustomEvent(name, { detail }));
}

/** Call `handle` with each element that matches `selector`: those here now, and those added. */
function forEvery(selector, handle) {
  const within = (root) => {
    if (root.matches(selector)) handle(root);
    root.querySelectorAll(selector).forEach((element) => handle(element));
  };
  document.addEventListener("hmz:added", (event) => within(event.detail));
  // Later, so that every file first sees the page as the server sent it.
  queueMicrotask(() => within(document.body));
}

let toastTimer;

function toast(message) {
  const element = document.getElementById("toast");
  element.textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), 3000 + 50 * message.length);
}
