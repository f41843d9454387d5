// Builds a server's private KIMI_CODE_HOME: links to the user's, the role's skills and hmz's hooks.
import * as fs from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

// Created in the user's home first, so that history and renewed logins are saved there.
const PERSISTENT = ["sessions", "blobs", "credentials", "oauth", "logs"];
// Not linked. A shared session index would get paths that go through the private home.
const PRIVATE = ["server", "server.token", "session_index.jsonl", "plugins", "skills"];
// The longest timeout that Kimi accepts. It runs the tool if the hook times out.
const HOOK_SECONDS = 600;
const READ_ONCE = [
  ...["AGENTS.md", "agents.md", ".mcp.json"],
  ...[".kimi-code", ".agents"].flatMap((folder) =>
    ["AGENTS.md", "agents.md", "skills", "agents", "mcp.json"].map((name) => join(folder, name)),
  ),
];

/** Fill `privateHome`, and return the folder that the hooks run in. */
export function populateHome(privateHome, home, skills, instructions) {
  for (const name of PERSISTENT) fs.mkdirSync(join(home, name), { recursive: true, mode: 0o700 });
  link(privateHome, [home], PRIVATE);
  link(join(privateHome, "skills"), [join(home, "skills"), ...(skills ? [skills] : [])]);
  link(join(privateHome, "plugins"), [join(home, "plugins")], ["installed.json"]);

  const root = fs.mkdtempSync(join(privateHome, "hook-"));
  const hookArgv = [process.execPath, fileURLToPath(new URL("hook.cjs", import.meta.url))];
  const hookCommand = `${hookArgv.map(shellQuote).join(" ")} ${HOOK_SECONDS - 10}`;
  const hooks = [
    // Only status 2 refuses a tool, so turn every failure of the hook into 2.
    { event: "PreToolUse", command: `${hookCommand} || exit 2`, timeout: HOOK_SECONDS },
    { event: "Stop", command: `test -e stop-hook-enabled && ${hookCommand}; exit 0`, timeout: HOOK_SECONDS },
  ];
  const manifest = { name: "hmz", hooks, systemPrompt: instructions || undefined };
  fs.writeFileSync(join(root, "kimi.plugin.json"), JSON.stringify(manifest));

  const listFile = join(home, "plugins", "installed.json");
  const userPlugins = fs.existsSync(listFile) ? JSON.parse(fs.readFileSync(listFile, "utf8")).plugins : [];
  const installedAt = new Date().toISOString();
  const plugin = { id: "hmz", root, enabled: true, source: "local-path", installedAt };
  const installed = { version: 1, plugins: [...userPlugins.filter(({ id }) => id !== plugin.id), plugin] };
  fs.writeFileSync(join(privateHome, "plugins", "installed.json"), JSON.stringify(installed));
  return root;
}

/** Replace the link to the user's mcp.json with a copy that has `servers` too. */
export function addMcpServers(privateHome, servers) {
  const file = join(privateHome, "mcp.json");
  const users = JSON.parse(orUndefined(() => fs.readFileSync(file, "utf8").trim()) || "{}");
  fs.rmSync(file, { force: true });
  const merged = { ...users, mcpServers: { ...users.mcpServers, ...servers } };
  fs.writeFileSync(file, JSON.stringify(merged), { mode: 0o600 });
}

/** Replace the link to the user's config.toml with a file that holds `config`. */
export function replaceConfig(privateHome, config) {
  const file = join(privateHome, "config.toml");
  fs.rmSync(file, { force: true });
  fs.writeFileSync(file, tomlPairs(config).join("\n"), { mode: 0o600 });
}

function tomlPairs(table) {
  return Object.entries(table).map(([name, value]) => `${tomlValue(name)} = ${tomlValue(value)}`);
}

function tomlValue(value) {
  if (Array.isArray(value)) return `[${value.map(tomlValue).join(", ")}]`;
  if (typeof value === "object") return `{${tomlPairs(value).join(", ")}}`;
  return JSON.stringify(value).replaceAll("\x7f", "\\u007f");
}

/** Return text that changes when any instruction or skill file that a server caches does. */
export function fingerprint(workdir, home) {
  const folders = [homedir(), workdir];
  while (folders.at(-1) !== "/") folders.push(dirname(folders.at(-1)));
  const paths = folders.flatMap((folder) => READ_ONCE.map((name) => join(folder, name)));
  return [join(home, "AGENTS.md"), ...paths].flatMap((path) => fileStamps(path, 2)).join("\n");
}

function fileStamps(path, depth) {
  const stat = orUndefined(() => fs.statSync(path, { bigint: true }));
  if (stat?.isFile()) return [`${path} ${stat.ino} ${stat.size} ${stat.ctimeNs}`];
  return depth && stat ? namesIn(path).flatMap((name) => fileStamps(join(path, name), depth - 1)) : [];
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
  return orUndefined(() => fs.readdirSync(folder)) ?? [];
}

function orUndefined(read) {
  try {
    return read();
  } catch {
    return undefined; // Missing, or outside the fence: Kimi cannot read it either.
  }
}

export function shellQuote(word) {
  return `'${word.replaceAll("'", "'\\''")}'`;
}
