// Sends forms without leaving the page, so that an error leaves what was typed in place.

async function sendForm(form, submitter) {
  const problem = form.querySelector(".form-error");
  problem.replaceChildren();
  form.ariaBusy = "true";
  try {
    const body = new URLSearchParams(new FormData(form, submitter));
    const response = await request(form.getAttribute("action"), { method: "POST", body });
    const result = await response.json();
    if (result.location) {
      sessionStorage.setItem("message", result.message);
      location.assign(result.location);
      return;
    }
    form.querySelectorAll("textarea").forEach((field) => (field.value = ""));
    toast(result.message);
    announce("hmz:acted");
  } catch (error) {
    problem.textContent = error.message;
    problem.scrollIntoView({ block: "nearest" });
    // A question that was answered elsewhere is about to be removed, and its error with it.
    if (form.matches(".question")) toast(error.message);
  }
  form.ariaBusy = null;
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (!form.ariaBusy && (!form.dataset.confirm || confirm(form.dataset.confirm))) {
    sendForm(form, event.submitter);
  }
});

// The Back button can restore a page with its form still marked as being sent.
addEventListener("pageshow", () => [...document.forms].forEach((form) => (form.ariaBusy = null)));

if (sessionStorage.getItem("message")) toast(sessionStorage.getItem("message"));
sessionStorage.removeItem("message");
