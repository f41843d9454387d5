// A server's private KIMI_CODE_HOME: links to the user's, with the role's skills and hmz's gate.
import * as fs from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

// Made in the user's home first, so that history and renewed logins land there.
const LASTING = ["sessions", "blobs", "credentials", "oauth", "logs"];
// The index of sessions would hold paths through the private home.
const PRIVATE = ["server", "server.token", "session_index.jsonl", "plugins", "skills"];
// Kimi allows a tool whose hook has timed out, and takes no longer timeout than this.
const HOOK_SECONDS = 600;
const READ_ONCE = [
  ...["AGENTS.md", "agents.md", ".mcp.json"],
  ...[".kimi-code", ".agents"].flatMap((folder) =>
    ["AGENTS.md", "agents.md", "skills", "agents", "mcp.json"].map((name) => join(folder, name)),
  ),
];

/** Fill `privateHome`, and return the folder that the gate runs in. */
export function furnish(privateHome, home, skills) {
  for (const name of LASTING) fs.mkdirSync(join(home, name), { recursive: true, mode: 0o700 });
  link(privateHome, [home], PRIVATE);
  link(join(privateHome, "skills"), [join(home, "skills"), ...(skills ? [skills] : [])]);
  link(join(privateHome, "plugins"), [join(home, "plugins")], ["installed.json"]);

  const root = fs.mkdtempSync(join(privateHome, "gate-"));
  const gate = [process.execPath, fileURLToPath(new URL("gate.cjs", import.meta.url))];
  const ask = `${gate.map(quoted).join(" ")} ${HOOK_SECONDS - 10}`;
  const hooks = [
    // Only status 2 refuses a tool, and any failure of the gate must.
    { event: "PreToolUse", command: `${ask} || exit 2`, timeout: HOOK_SECONDS },
    { event: "Stop", command: `test -e hold-rounds && ${ask}; exit 0`, timeout: HOOK_SECONDS },
  ];
  fs.writeFileSync(join(root, "kimi.plugin.json"), JSON.stringify({ name: "hmz", hooks }));

  const listed = join(home, "plugins", "installed.json");
  const theirs = fs.existsSync(listed) ? JSON.parse(fs.readFileSync(listed, "utf8")).plugins : [];
  const installedAt = new Date().toISOString();
  const ours = { id: "hmz", root, enabled: true, source: "local-path", installedAt };
  const installed = { version: 1, plugins: [...theirs.filter(({ id }) => id !== ours.id), ours] };
  fs.writeFileSync(join(privateHome, "plugins", "installed.json"), JSON.stringify(installed));
  return root;
}

/** Text that changes with the instructions and skills that a server reads only once. */
export function stampOf(workdir, home) {
  const folders = [homedir(), workdir];
  while (folders.at(-1) !== "/") folders.push(dirname(folders.at(-1)));
  const paths = folders.flatMap((folder) => READ_ONCE.map((name) => join(folder, name)));
  return [join(home, "AGENTS.md"), ...paths].flatMap((path) => stamps(path, 2)).join("\n");
}

function stamps(path, depth) {
  const stat = orNothing(() => fs.statSync(path, { bigint: true }));
  if (stat?.isFile()) return [`${path} ${stat.ino} ${stat.size} ${stat.ctimeNs}`];
  return depth && stat ? namesIn(path).flatMap((name) => stamps(join(path, name), depth - 1)) : [];
}

/** Make `folder` hold links to what is in `sources`. A later source wins. */
function link(folder, sources, except = []) {
  fs.mkdirSync(folder, { recursive: true });
  const entries = sources.flatMap((from) => namesIn(from).map((name) => [name, join(from, name)]));
  for (const [name, target] of new Map(entries)) {
    if (!except.includes(name)) fs.symlinkSync(target, join(folder, name));
  }
}

function namesIn(folder) {
  return orNothing(() => fs.readdirSync(folder)) ?? [];
}

function orNothing(read) {
  try {
    return read();
  } catch {
    return undefined; // Missing, or outside the fence: Kimi cannot read it either.
  }
}

export function quoted(word) {
  return `'${word.replaceAll("'", "'\\''")}'`;
}
