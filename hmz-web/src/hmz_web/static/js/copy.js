// A `data-copy` button copies the command before it.

document.addEventListener("click", async (event) => {
  const command = event.target.closest("[data-copy]")?.previousElementSibling;
  if (!command) return;
  try {
    await navigator.clipboard.writeText(command.textContent);
    toast("Copied.");
  } catch {
    // A page that is reached over plain HTTP by another name has no clipboard.
    getSelection().selectAllChildren(command);
  }
});
