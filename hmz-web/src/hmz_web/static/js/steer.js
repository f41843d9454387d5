// Chooses the turn to steer when there is only one.

function chooseOnlyTurn() {
  const turns = document.querySelectorAll("#turns input");
  const hasText = Boolean(document.querySelector("#steering textarea")?.value);
  // Text that was written for a turn that has since ended must not go to another unasked.
  if (turns.length === 1 && !hasText) turns[0].checked = true;
  turns.forEach((turn) => (turn.required = true));
}

forEvery("#steering, #turns > *", chooseOnlyTurn);
document.addEventListener("hmz:polled", chooseOnlyTurn);
