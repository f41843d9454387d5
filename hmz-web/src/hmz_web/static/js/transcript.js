// Follows a run's transcript, and joins each tool's or command's output to its call.

const MAX_ENTRIES = 2000;
const transcript = document.getElementById("transcript");
const unfinished = new Map();
let stream = null;
let hasRunEnded = transcript?.dataset.runStatus !== "running";

function arrangeEntry(entry) {
  const { starts, ends, who } = entry.dataset;
  if (starts) unfinished.set(starts, entry);
  const call = unfinished.get(ends);
  if (call?.isConnected) {
    const [summary, ...output] = entry.querySelector("details").children;
    call.querySelector("summary").append(...summary.querySelectorAll(".problem"));
    call.querySelector("details").append(...output);
    entry.remove();
  } else {
    entry.classList.toggle("continues", entry.previousElementSibling?.dataset.who === who);
  }
  unfinished.delete(ends);
}

function dropOldestEntries() {
  if (transcript.childElementCount <= MAX_ENTRIES) return;
  while (transcript.childElementCount > MAX_ENTRIES) transcript.firstElementChild.remove();
  const link = document.querySelector("#earlier [rel=prev]");
  const url = new URL(link.href);
  url.searchParams.set("before", transcript.firstElementChild.id.replace("event-", ""));
  link.href = url;
  link.parentElement.hidden = false;
}

function scrollToEnd() {
  scrollTo(0, document.documentElement.scrollHeight);
}

function addEntry(event) {
  const isAtEnd = scrollY + innerHeight > document.documentElement.scrollHeight - 80;
  const entry = parse(event.data).body.firstElementChild;
  transcript.dataset.last = event.lastEventId;
  transcript.append(entry);
  announce("hmz:added", entry);
  if (isAtEnd) {
    dropOldestEntries();
    scrollToEnd();
  }
}

function closeStream() {
  stream?.close();
  stream = null;
}

/** Start after the last entry shown, so that none is lost or repeated. */
function openStream() {
  if (stream || hasRunEnded || document.hidden) return;
  stream = new EventSource(`${transcript.dataset.stream}&after=${transcript.dataset.last}`);
  stream.addEventListener("entry", addEntry);
  // The next poll that succeeds opens it again.
  stream.addEventListener("error", closeStream);
  stream.addEventListener("end", () => {
    hasRunEnded = true;
    closeStream();
  });
}

forEvery(".entry", arrangeEntry);
if (transcript?.dataset.stream) {
  openStream();
  if ("follow" in transcript.dataset) requestAnimationFrame(scrollToEnd);
  document.addEventListener("hmz:offline", closeStream);
  document.addEventListener("hmz:polled", (event) => {
    // A run that has ended may have been resumed.
    hasRunEnded &&= !event.detail.hasChanged;
    openStream();
  });
  // A browser has six connections for a host, which tabs in the background would use up.
  document.addEventListener("visibilitychange", () => document.hidden && closeStream());
}
