// A plugin that runs inside dsh. It adds what the SDK's JSON-RPC lacks, on the same pipes:
// hooks, steering, goals and cancellation.
import { randomUUID } from "node:crypto";
import { StringDecoder } from "node:string_decoder";

export const name = "hmz";
export const inject = ["agents", "goals", "llm", "systemPrompt", "agentDefaultModel", "loader"];

const send = (message) => process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
const tell = (method, params) => send({ method: `hmz/${method}`, params });
const waiting = new Map();

// Resolves to null if the call may go ahead. An error must not count as that.
function ask(method, params) {
  const id = `hmz-${randomUUID()}`;
  send({ id, method: `hmz/${method}`, params });
  return new Promise((resolve) => waiting.set(id, resolve));
}

function listen(commands) {
  const decoder = new StringDecoder("utf8");
  let rest = "";
  // Unlike `on`, this does not start the stream before dsh's own server is listening.
  process.stdin.prependListener("data", (chunk) => {
    const lines = (rest + decoder.write(chunk)).split("\n");
    rest = lines.pop();
    for (const { id, result, error, method, params } of lines.map((line) => JSON.parse(line))) {
      waiting.get(id)?.(error ? error.message : result);
      waiting.delete(id);
      if (method !== "hmz/call") continue;
      // It comes as a notification, because dsh's server would refuse a request.
      (async () => commands[params.command](params))().then(
        (result) => send({ id: params.replyTo, result: result ?? null }),
        (error) => send({ id: params.replyTo, error: { message: String(error) } }),
      );
    }
  });
}

export function apply(ctx) {
  const userMessage = (text) => ({
    id: randomUUID(),
    role: "user",
    content: [{ type: "text", text }],
    source: { kind: "user" },
  });
  const clearGoal = (agent) => {
    const goal = ctx.goals.get(agent);
    if (goal) ctx.goals.clear(agent, { id: goal.id, revision: goal.revision });
  };
  listen({
    defaultModel: () => ctx.agentDefaultModel.currentSelection(),
    modalities: async ({ provider, model }) => (await ctx.llm.resolveModelInfo(provider, model)).inputModalities,
    instruct({ text }) {
      ctx.systemPrompt.section({ name: "hmz", order: 1e6, text, interpolate: false });
    },
    async connect({ server }) {
      await ctx.plugin(await ctx.loader.import("@deepseek-ai/dsh-mcp-client"), server);
    },
    steer({ sessionId, text }) {
      ctx.agents.get(sessionId).steer(userMessage(text));
    },
    startGoal({ sessionId, text, objective }) {
      const agent = ctx.agents.get(sessionId);
      clearGoal(agent);
      ctx.goals.create(agent, { objective });
      agent.followup(userMessage(text));
    },
    goal: ({ sessionId }) => ctx.goals.get(ctx.agents.get(sessionId)),
    async stop({ sessionId }) {
      clearGoal(ctx.agents.get(sessionId));
      // A subagent that ends wakes its parent.
      for (let busy = ctx.agents.list(); busy.length; ) {
        for (const agent of busy) agent.cancel({ kind: "user" });
        await Promise.all(busy.map((agent) => agent.whenIdle()));
        busy = ctx.agents.list().filter((agent) => agent.status !== "idle");
      }
    },
  });
  ctx.on("tools/pre-execute", async (call, next) => {
    const reason = await ask("tool", { name: call.name, input: call.arguments });
    return reason === null ? next() : { kind: "deny", reason };
  });
  ctx.on("agent/request", async ({ agent }, next) => {
    if ((await ask("request", { sessionId: agent.session.id })) !== null) agent.cancel({ kind: "user" });
    return next();
  });
  ctx.on("tools/result", ({ name, callId }, { value }) => {
    if (name === "bash" && value && value.exitCode !== 0) tell("failed", { callId });
  });
  ctx.on("agent/assistant-stream", ({ agent, frame: { chunk } }) => {
    tell("stream", { sessionId: agent.session.id, text: chunk?.type === "text-delta" ? chunk.text : "" });
  });
  tell("loaded", {});
}
