// Runs `kimi web` and serves it as JSON-RPC on stdio, so that its port and token stay on its machine.
//
// Methods: start {home, skills, instructions, mcpServers, config, mark}, http {path, body},
// socket {type, payload}, holdRounds and isStale. It sends the notifications `event` and `log`, and the
// request `hook`, whose result is the reason to refuse a call, or null to allow it.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer, Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { addMcpServers, populateHome, fingerprint, replaceConfig } from "./home.mjs";
import { CommandMarks } from "./command_marks.mjs";

const WEB = ["web", "--no-open", "--port", "0", "--log-level", "error"];
const BANNER = /(http:\/\/127\.0\.0\.1:\d+)\/#token=(\S+)/;

const workdir = process.cwd();
const privateHome = mkdtempSync(join(tmpdir(), "hmz-kimi-"));
// `process.stdout` blocks while hmz is busy, and Kimi drops a client that misses two pings.
const output = new Socket({ fd: 1, readable: false }).on("error", stop);
const pending = new Map();
let kimi, api, headers, socket, isStale, marks;
let lastId = 0;
let stopping = false;

function send(message) {
  output.write(`${JSON.stringify(message)}\n`);
}

// Not on stderr, whose last lines hmz quotes as the reason when this process exits.
function log(text) {
  send({ method: "log", params: { text } });
}

function request(sendWithId) {
  const id = String(++lastId);
  sendWithId(id);
  return new Promise((resolve) => pending.set(id, resolve));
}

function settle(id, value) {
  pending.get(id)?.(value);
  pending.delete(id);
}

const methods = {
  async start({ home, skills, instructions, mcpServers, config, mark }) {
    const initial = fingerprint(workdir, home);
    isStale = () => fingerprint(workdir, home) !== initial;
    // The hook socket's path is relative, because a socket path may not exceed 104 bytes.
    process.chdir(populateHome(privateHome, home, skills, instructions));
    if (mcpServers) addMcpServers(privateHome, mcpServers);
    if (config) replaceConfig(privateHome, config);
    marks = new CommandMarks(process.cwd(), mark, log);
    createServer({ allowHalfOpen: true }, serveHook).listen("hook.sock");
    await startKimi();
    await connect();
  },

  async http({ path, body }) {
    const post = { method: "POST", body: JSON.stringify(body) };
    const response = await fetch(api + path, { headers, ...(body && post) });
    return response.json();
  },

  socket: (frame) => request((id) => socket.send(JSON.stringify({ ...frame, id }))),

  holdRounds: () => writeFileSync("stop-hook-enabled", ""),

  isStale: () => isStale(),
};

function startKimi() {
  const env = { ...process.env, ...marks.variables, KIMI_CODE_HOME: privateHome };
  kimi = spawn("kimi", WEB, { cwd: workdir, env, stdio: ["ignore", "pipe", "inherit"] });
  kimi.on("error", (error) => quit(1, error.message));
  kimi.on("exit", (status, signal) => (signal ? dieOfSignal(signal) : quit(status)));
  return new Promise((resolve) => {
    let token;
    createInterface({ input: kimi.stdout }).on("line", (line) => {
      const banner = !api && BANNER.exec(line);
      if (!banner) {
        // Until the token is known it cannot be removed, so drop any line that may hold it.
        if (token) log(`stdout: ${line.replaceAll(token, "[redacted]")}`);
        else if (!/token/i.test(line)) log(`stdout: ${line}`);
        return;
      }
      token = banner[2];
      api = `${banner[1]}/api/v1`;
      headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
      resolve();
    });
  });
}

async function connect() {
  socket = new WebSocket(`${api.replace("http", "ws")}/ws`, { headers });
  socket.onmessage = ({ data }) => {
    const { type, id, session_id, payload } = JSON.parse(data);
    marks.onEvent(type, session_id, payload);
    if (type === "ping") socket.send(JSON.stringify({ type: "pong", payload }));
    else if (type === "ack") settle(id, payload);
    else send({ method: "event", params: { type, session_id, payload } });
  };
  // Events would be lost from here on. Wait first, so that Kimi's own exit can be the reason.
  socket.onclose = () => setTimeout(() => stopping || quit(1, "its event stream closed"), 500);
  await once(socket, "open");
}

function serveHook(connection) {
  let call = "";
  connection.setEncoding("utf8");
  // Expected when an abort kills the hook process while it waits.
  connection.on("error", (error) => log(`a hook's connection failed: ${error}`));
  connection.on("data", (text) => (call += text));
  connection.on("end", async () => {
    // The ack follows all earlier events, so hmz sees a reply's usage before that reply's tools.
    await methods.socket({ type: "unsubscribe", payload: {} });
    const params = parse(call);
    const reason = params ? await request((id) => send({ id, method: "hook", params })) : undefined;
    if (reason === null) marks.onAllowed(params);
    connection.end(JSON.stringify({ allowed: reason === null, reason }));
  });
}

function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    log(`refused a hook whose input is not JSON: ${text}`);
    return undefined;
  }
}

async function receive(line) {
  const { id, method, params, result } = JSON.parse(line);
  if (!method) return settle(id, result);
  try {
    send({ id, result: (await methods[method](params)) ?? null });
  } catch (error) {
    send({ id, error: { message: String(error.cause ?? error) } });
  }
}

function stop() {
  stopping = true;
  // Kimi does not exit while a client is connected.
  socket?.close();
  if (!kimi?.kill()) quit(0);
}

function removePrivateHome() {
  rmSync(privateHome, { recursive: true, force: true, maxRetries: 3 });
}

function quit(status, reason) {
  if (reason) console.error(reason);
  output.end(() => process.exit(status));
}

function dieOfSignal(signal) {
  output.end(() => {
    removePrivateHome();
    process.removeAllListeners(signal).kill(process.pid, signal);
    process.exit(1);
  });
}

process.on("exit", removePrivateHome).on("SIGTERM", stop);
createInterface({ input: process.stdin }).on("line", receive).on("close", stop);
