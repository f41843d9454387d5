// Runs `kimi web` and serves it as JSON-RPC on stdio, so that its port and token stay on its machine.
//
// Takes  start {home, skills, mark}, http {path, body}, socket {type, payload}, holdRounds, isStale.
// Sends  the notification `event`, and the request `hook`, whose result is a refusal or null.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer, Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { furnish, stampOf } from "./home.mjs";
import { Marks } from "./marks.mjs";

const WEB = ["web", "--no-open", "--port", "0", "--log-level", "error"];
const BANNER = /(http:\/\/127\.0\.0\.1:\d+)\/#token=(\S+)/;

const workdir = process.cwd();
const privateHome = mkdtempSync(join(tmpdir(), "hmz-kimi-"));
// `process.stdout` blocks while hmz is busy, and Kimi drops a client that misses two pings.
const output = new Socket({ fd: 1, readable: false }).on("error", stop);
const waiting = new Map();
let kimi, api, headers, socket, isStale, marks;
let lastId = 0;
let stopping = false;

function send(message) {
  output.write(`${JSON.stringify(message)}\n`);
}

function replyTo(sendWithId) {
  const id = String(++lastId);
  sendWithId(id);
  return new Promise((resolve) => waiting.set(id, resolve));
}

function settle(id, value) {
  waiting.get(id)?.(value);
  waiting.delete(id);
}

const methods = {
  async start({ home, skills, mark }) {
    const stamp = stampOf(workdir, home);
    isStale = () => stampOf(workdir, home) !== stamp;
    // From here the gate's path is relative, as a socket's may not pass 104 bytes.
    process.chdir(furnish(privateHome, home, skills));
    marks = new Marks(process.cwd(), mark);
    createServer({ allowHalfOpen: true }, serveGate).listen("gate.sock");
    await startKimi();
    await connect();
  },

  async http({ path, body }) {
    const post = { method: "POST", body: JSON.stringify(body) };
    const response = await fetch(api + path, { headers, ...(body && post) });
    return response.json();
  },

  socket: (frame) => replyTo((id) => socket.send(JSON.stringify({ ...frame, id }))),

  holdRounds: () => writeFileSync("hold-rounds", ""),

  isStale: () => isStale(),
};

function startKimi() {
  const env = { ...process.env, ...marks.variables, KIMI_CODE_HOME: privateHome };
  kimi = spawn("kimi", WEB, { cwd: workdir, env, stdio: ["ignore", "pipe", "inherit"] });
  kimi.on("error", (error) => quit(1, error.message));
  kimi.on("exit", (status, signal) => (signal ? die(signal) : quit(status)));
  return new Promise((resolve) => {
    createInterface({ input: kimi.stdout }).on("line", (line) => {
      const banner = !api && BANNER.exec(line);
      if (!banner) return;
      api = `${banner[1]}/api/v1`;
      headers = { authorization: `Bearer ${banner[2]}`, "content-type": "application/json" };
      resolve();
    });
  });
}

async function connect() {
  socket = new WebSocket(`${api.replace("http", "ws")}/ws`, { headers });
  socket.onmessage = ({ data }) => {
    const { type, id, session_id, payload } = JSON.parse(data);
    marks.hear(type, session_id, payload);
    if (type === "ping") socket.send(JSON.stringify({ type: "pong", payload }));
    else if (type === "ack") settle(id, payload);
    else send({ method: "event", params: { type, session_id, payload } });
  };
  // Events are lost from here on. The wait lets Kimi's own exit be the reason, if that is coming.
  socket.onclose = () => setTimeout(() => stopping || quit(1, "its event stream closed"), 500);
  await once(socket, "open");
}

function serveGate(gate) {
  let call = "";
  gate.setEncoding("utf8");
  gate.on("error", () => {}); // An abort kills the gate that was waiting.
  gate.on("data", (text) => (call += text));
  gate.on("end", async () => {
    // An ack comes after all earlier events, so hmz has a reply's usage before what follows from it.
    await methods.socket({ type: "unsubscribe", payload: {} });
    const params = parse(call);
    const reason = params ? await replyTo((id) => send({ id, method: "hook", params })) : undefined;
    if (reason === null) marks.allowed(params);
    gate.end(JSON.stringify({ allowed: reason === null, reason }));
  });
}

function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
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

function tidy() {
  rmSync(privateHome, { recursive: true, force: true, maxRetries: 3 });
}

function quit(status, reason) {
  if (reason) console.error(reason);
  output.end(() => process.exit(status));
}

function die(signal) {
  output.end(() => {
    tidy();
    process.removeAllListeners(signal).kill(process.pid, signal);
    process.exit(1);
  });
}

process.on("exit", tidy).on("SIGTERM", stop);
createInterface({ input: process.stdin }).on("line", receive).on("close", stop);
