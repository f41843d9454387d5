// "/" goes to the search box, and Ctrl+Enter or Cmd+Enter sends a text area's form.

document.addEventListener("keydown", (event) => {
  const field = event.target.closest("input, select, textarea");
  const search = document.querySelector("input[type=search]");
  const hasModifier = event.ctrlKey || event.metaKey;
  if (event.key === "/" && search && !field && !hasModifier) {
    event.preventDefault();
    search.focus();
  } else if (event.key === "Enter" && hasModifier && field?.matches("textarea")) {
    event.preventDefault();
    field.form.requestSubmit(field.form.querySelector("[data-default]"));
  }
});
