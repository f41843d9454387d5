// Runs inside pi and omp. It reaches hmz through dialogs titled "hmz", which RPC mode forwards.
import { readFileSync } from "node:fs";

// omp loads this again for each subagent, which has no dialogs and borrows the main agent's.
const shared = (globalThis[Symbol.for("hmz")] ??= takeSettings());
const NO_ANSWER = "Nobody answered. Use your own judgement.";

function takeSettings() {
  const settings = JSON.parse(process.env.HMZ_PI_SETTINGS);
  // It has the MCP servers' secrets, which the agent's commands must not inherit. Emptied,
  // because omp's shell would take a deleted variable from the process's original environment.
  process.env.HMZ_PI_SETTINGS = "";
  return { ...settings, instructions: readFileSync(settings.instructions, "utf8") };
}

const tell = (message) => shared.ui.setStatus("hmz", JSON.stringify(message));
// A dialog that is dismissed gives nothing, which must not count as permission.
const ask = async (message) =>
  JSON.parse((await shared.ui.input("hmz", JSON.stringify(message))) ?? '"hmz did not answer."');

export default async function (pi) {
  pi.on("session_start", (_, ctx) => {
    if (shared.ui) return;
    shared.ui = ctx.ui;
    tell({ kind: "loaded", failed: shared.failed });
  });
  pi.on("tool_call", async ({ toolName, input }) => {
    const reason = await ask({ kind: "tool", name: toolName, input });
    if (reason !== null) return { block: true, reason };
  });
  pi.on("before_provider_request", async (_, ctx) => {
    if ((await ask({ kind: "request" })) !== null) ctx.abort();
  });
  pi.on("after_provider_response", ({ status }) => tell({ kind: "response", status }));
  pi.registerTool({
    name: "ask_user",
    label: "Ask",
    description: "Ask the user a question that only they can answer, and wait for the answer.",
    loadMode: "essential",
    parameters: {
      type: "object",
      properties: {
        question: { type: "string" },
        options: { type: "array", items: { type: "string" }, description: "Suggested answers" },
      },
      required: ["question"],
    },
    async execute(_, { question, options }) {
      const answer = await ask({ kind: "question", question, options: options ?? [] });
      return { content: [{ type: "text", text: answer ?? NO_ANSWER }], details: {} };
    },
  });
  await (shared.cli === "pi" ? setUpPi(pi) : setUpOmp(pi));
}

function setUpPi(pi) {
  // Its requests would go on between turns, where no budget applies.
  pi.on("cache_warming_decision", () => ({ action: "stop" }));
  pi.on("before_agent_start", ({ systemPromptOptions }) => {
    if (shared.instructions) systemPromptOptions.sections.role_instructions = shared.instructions;
  });
  // pi would expand `$NAME` in a value, and run one that starts with `!`.
  const literal = (values) =>
    values && Object.fromEntries(Object.entries(values).map(([k, v]) => [k, v.replace(/[$!]/g, "$$$&")]));
  for (const [name, server] of Object.entries(shared.servers)) {
    const secrets = { env: literal(server.env), headers: literal(server.headers) };
    pi.registerMcpServer(name, { ...server, ...secrets, exposure: "direct", timeout: shared.callSeconds });
  }
}

async function setUpOmp(pi) {
  pi.on("before_agent_start", ({ systemPrompt }) => {
    if (shared.instructions) return { systemPrompt: [...systemPrompt, shared.instructions] };
  });
  for (const tool of await (shared.tools ??= connectOmpServers())) pi.registerTool(tool);
}

// omp takes servers only from files, which would hold the secrets, and does not wait for them.
async function connectOmpServers() {
  const tools = Object.entries(shared.servers).map(async ([name, server]) => {
    try {
      const { callTool, connectToServer, listTools } = await import("@oh-my-pi/pi-coding-agent/mcp/client");
      const connection = await connectToServer(name, { ...server, timeout: 0 });
      return (await listTools(connection)).map((tool) => ({
        name: `mcp__${name}__${tool.name}`.replace(/[^\w-]/g, "_"),
        label: tool.name,
        description: tool.description ?? "",
        parameters: tool.inputSchema,
        loadMode: "essential",
        async execute(_, input, signal) {
          const { content, isError } = await callTool(connection, tool.name, input, { signal });
          const asText = (part) => ({ type: "text", text: JSON.stringify(part) });
          const parts = content.map((part) => (["text", "image"].includes(part.type) ? part : asText(part)));
          return { content: parts, isError, details: {} };
        },
      }));
    } catch (error) {
      shared.failed ??= { name, reason: String(error) };
      return [];
    }
  });
  return (await Promise.all(tools)).flat();
}
