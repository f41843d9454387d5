// Marks each command with its session, in a variable that is inherited through `setsid`.
//
// Kimi tells a shell nothing of its session. But the gate sees each command first, and leaves it in
// a file for bash to recognise as it starts. One that two sessions run at once gets both marks.
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { quoted } from "./home.mjs";

export class Marks {
  #folder;
  #pending = new Set();
  #count = 0;

  /** Under `variables`, bash sets `variable` to "SESSION,SESSION,;". */
  constructor(folder, variable) {
    this.#folder = join(folder, "commands");
    const startup = join(folder, "mark.bash");
    // An outermost bash whose input is a socket takes itself for a remote login, and skips BASH_ENV.
    this.variables = { BASH_ENV: startup, SHLVL: String(Number(process.env.SHLVL) || 1) };
    mkdirSync(this.#folder);
    writeFileSync(startup, script(this.#folder, variable, process.env.BASH_ENV));
  }

  allowed({ session_id: session, tool_call_id: call, tool_name, tool_input }) {
    if (tool_name !== "Bash" || typeof tool_input?.command !== "string") return;
    const file = join(this.#folder, `${session}.${++this.#count}`);
    try {
      writeFileSync(file, tool_input.command);
      this.#pending.add({ session, call, file });
    } catch {
      // Unmarked, it still ends with the server.
    }
  }

  hear(type, session, payload) {
    const isTurnOver = type === "turn.ended" && payload?.agentId === "main";
    if (type !== "tool.result" && !isTurnOver) return;
    for (const one of this.#pending) {
      if (one.session !== session || !(isTurnOver || one.call === payload?.toolCallId)) continue;
      this.#pending.delete(one);
      rmSync(one.file, { force: true });
      if (!isTurnOver) return;
    }
  }
}

function script(folder, variable, theirs) {
  return `
hmz_mark() {
  local file command sessions=
  for file in ${quoted(folder)}/*; do
    command=
    IFS= read -rd '' command 2>/dev/null <"$file" || true
    if [[ $command && \${BASH_EXECUTION_STRING-} == *" && $command" ]]; then
      file=\${file##*/}
      sessions+=\${file%.*},
    fi
  done
  # Another bash, such as one that launches Kimi, must pass this file on.
  [[ $sessions ]] || return 0
  export ${variable}="$sessions;"
  ${theirs ? `BASH_ENV=${quoted(theirs)}` : "unset BASH_ENV"}
}
hmz_mark
unset -f hmz_mark
${theirs ? `if [[ -r ${quoted(theirs)} ]]; then . ${quoted(theirs)}; fi` : ""}
`;
}
