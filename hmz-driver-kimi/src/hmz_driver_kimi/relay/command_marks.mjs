// Marks each command with its session, in a variable that is inherited through `setsid`.
//
// Kimi does not tell a shell which session started it. But the tool hook sees each command first, and
// saves it to a file that bash matches against its own command line as it starts. A command that two
// sessions run at once gets both marks.
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { shellQuote } from "./home.mjs";

export class CommandMarks {
  #folder;
  #pending = new Set();
  #count = 0;
  #log;

  /** With `this.variables` in its environment, bash sets `variable` to "SESSION,SESSION,;". */
  constructor(folder, variable, log) {
    this.#log = log;
    this.#folder = join(folder, "commands");
    const startup = join(folder, "mark.bash");
    // A top-level bash whose stdin is a socket assumes a remote login, and skips BASH_ENV.
    this.variables = { BASH_ENV: startup, SHLVL: String(Number(process.env.SHLVL) || 1) };
    mkdirSync(this.#folder);
    writeFileSync(startup, script(this.#folder, variable, process.env.BASH_ENV));
  }

  onAllowed({ session_id: session, tool_call_id: call, tool_name, tool_input }) {
    if (tool_name !== "Bash" || typeof tool_input?.command !== "string") return;
    const file = join(this.#folder, `${session}.${++this.#count}`);
    try {
      writeFileSync(file, tool_input.command);
      this.#pending.add({ session, call, file });
    } catch (error) {
      this.#log(`cannot mark a command, so it will end only with the server: ${error}`);
    }
  }

  onEvent(type, session, payload) {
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

function script(folder, variable, userBashEnv) {
  return `
hmz_mark() {
  local file command sessions=
  for file in ${shellQuote(folder)}/*; do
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
  ${userBashEnv ? `BASH_ENV=${shellQuote(userBashEnv)}` : "unset BASH_ENV"}
}
hmz_mark
unset -f hmz_mark
${userBashEnv ? `if [[ -r ${shellQuote(userBashEnv)} ]]; then . ${shellQuote(userBashEnv)}; fi` : ""}
`;
}
