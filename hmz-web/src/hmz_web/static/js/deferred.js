// Fills each `data-load` element from its URL, for content that can take a while.

async function loadDeferred(element) {
  try {
    const response = await request(element.dataset.load);
    element.replaceChildren(...parse(await response.text()).body.children);
  } catch (error) {
    const problem = document.createElement("div");
    const text = Object.assign(document.createElement("p"), { textContent: error.message });
    const retry = Object.assign(document.createElement("button"), { textContent: "Try again" });
    retry.addEventListener("click", () => loadDeferred(element));
    problem.className = "card empty";
    problem.role = "alert";
    problem.append(text, retry);
    element.replaceChildren(problem);
  }
  element.removeAttribute("aria-busy");
}

forEvery("[data-load]", loadDeferred);
