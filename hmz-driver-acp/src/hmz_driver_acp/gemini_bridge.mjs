// Loaded into Gemini CLI before it starts. It sends hmz what Gemini's ACP leaves out, over the
// same stdio, by wrapping methods of the classes that Gemini's core exports.

import { readFileSync, realpathSync } from "node:fs"
import { pathToFileURL } from "node:url"

// Gemini redirects process.stdout.write to its log.
const write = process.stdout.write.bind(process.stdout)
const send = (message) => write(JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n")
const notify = (method, params = {}) => send({ method, params })

const pending = new Map()
let lastId = 0
let isListening = false

// Not done at the start, which would take the first messages away from Gemini.
function listen() {
  const decoder = new TextDecoder()
  let unfinished = ""
  isListening = true
  process.stdin.on("data", (chunk) => {
    const lines = (unfinished + decoder.decode(chunk, { stream: true })).split("\n")
    unfinished = lines.pop()
    for (const line of lines.filter((line) => line.includes('"id":"hmz-'))) {
      const { id, result, error } = JSON.parse(line)
      pending.get(id)?.(result ? result.refusal : error.message)
      pending.delete(id)
    }
  })
}

// Resolves to null if hmz allows it, and otherwise to the reason.
function ask(method, params) {
  if (!isListening) listen()
  const id = `hmz-${++lastId}`
  send({ id, method, params })
  return new Promise((resolve) => pending.set(id, resolve))
}

function wrap(owner, name, wrapper) {
  const original = owner[name]
  if (typeof original !== "function") throw new Error(`Gemini's core has no ${name}`)
  owner[name] = function (...values) {
    return wrapper.call(this, original.bind(this), ...values)
  }
}

function reportUsage(model, usage) {
  if (!usage) return
  const cached = usage.cachedContentTokenCount ?? 0
  notify("_hmz/spent", {
    model,
    // Not defaulted, so that hmz notices if the count is renamed.
    input_tokens: usage.promptTokenCount + (usage.toolUsePromptTokenCount ?? 0) - cached,
    output_tokens: (usage.candidatesTokenCount ?? 0) + (usage.thoughtsTokenCount ?? 0),
    cache_read_tokens: cached,
    cache_write_tokens: 0,
    cost: null,
  })
}

function watchRequests(core, { instructions, servers }) {
  async function askBeforeRequest() {
    const name = servers.find((name) => core.getMCPServerStatus(name) !== "connected")
    const refusal = await ask("_hmz/before_request", name ? { missingServer: { name } } : {})
    if (refusal !== null) throw new DOMException(refusal, "AbortError")
  }

  // Gemini's ACP reports some statuses, such as 404, as 500.
  function reportFailure(error) {
    notify("_hmz/failed", { status: Number(error?.status) || null })
    throw error
  }

  async function* counted(stream, model, role) {
    let usage, finish
    try {
      for await (const chunk of stream) {
        usage = chunk.usageMetadata ?? usage
        finish = chunk.candidates?.[0]?.finishReason ?? finish
        yield chunk
      }
    } finally {
      reportUsage(model, usage)
      if (role === "main" && finish === "MAX_TOKENS") notify("_hmz/truncated")
    }
  }

  const generator = core.LoggingContentGenerator.prototype
  wrap(generator, "generateContent", async (generate, request, ...rest) => {
    await askBeforeRequest()
    const response = await generate(request, ...rest).catch(reportFailure)
    reportUsage(request.model, response.usageMetadata)
    return response
  })
  wrap(generator, "generateContentStream", async (generate, request, promptId, role) => {
    await askBeforeRequest()
    if (role === "main" && instructions) {
      const systemInstruction = `${request.config.systemInstruction}\n\n${instructions}`
      request = { ...request, config: { ...request.config, systemInstruction } }
    }
    const stream = await generate(request, promptId, role).catch(reportFailure)
    return counted(stream, request.model, role)
  })
}

function describe(tool, rawInput) {
  const title = tool.serverToolName ? `mcp__${tool.serverName}__${tool.serverToolName}` : tool.name
  const kind = tool.name === "run_shell_command" ? "execute" : "other"
  return { toolCallId: `call-${process.pid}-${++lastId}`, title, kind, rawInput }
}

function finish(call, output, failed) {
  const parts = [output ?? []].flat()
  const text = parts.map((part) => (typeof part === "string" ? part : (part.text ?? ""))).join("\n")
  const update = {
    ...call,
    sessionUpdate: "tool_call_update",
    status: failed ? "failed" : "completed",
    content: [{ type: "content", content: { type: "text", text } }],
  }
  notify("_hmz/tool", { update })
}

async function executeIfAllowed(call, execute) {
  try {
    const refusal = await ask("_hmz/before_tool", { toolCall: call })
    if (refusal !== null) throw new Error(refusal)
    const result = await execute()
    finish(call, result.llmContent, Boolean(result.error || result.data?.isError))
    return result
  } catch (error) {
    finish(call, error.message, true)
    throw error
  }
}

// Every registry, a subagent's too, gets its tools through `registerTool`.
function guardTools(core) {
  const guarded = new WeakSet()
  const rejected = new WeakSet()
  wrap(core.ToolRegistry.prototype, "registerTool", (register, tool) => {
    if (guarded.has(tool.build)) return register(tool)
    wrap(tool, "build", function (build, input) {
      const call = describe(this, input)
      try {
        const invocation = build(input)
        wrap(invocation, "execute", (execute, ...values) =>
          executeIfAllowed(call, () => execute(...values)),
        )
        return invocation
      } catch (error) {
        // Gemini builds each call twice: once for display.
        if (!rejected.has(input)) finish(call, error.message, true)
        rejected.add(input)
        throw error
      }
    })
    guarded.add(tool.build)
    return register(tool)
  })
}

function configure(core, { disabled, skills, servers, mcpTimeout }) {
  wrap(core.Config.prototype, "getExcludeTools", (get, ...values) => {
    return new Set([...(get(...values) ?? []), ...disabled])
  })
  // Gemini expands `$NAME` in a server's variables and headers.
  const escaped = (values = {}) =>
    Object.fromEntries(Object.entries(values).map(([key, one]) => [key, one.replaceAll("$", "\\$")]))
  wrap(core.Config.prototype, "getMcpServers", (get) => {
    const all = { ...get() }
    for (const name of servers.filter((name) => name in all)) {
      const { env, headers } = all[name]
      all[name] = { ...all[name], env: escaped(env), headers: escaped(headers), timeout: mcpTimeout }
    }
    return all
  })
  wrap(core.SkillManager.prototype, "discoverSkills", async function (discover, ...values) {
    await discover(...values)
    if (skills) this.addSkills(await core.loadSkillsFromDir(skills))
  })
}

// The bundle's file names change with each release, so the entry script is read for the core's.
function findCore() {
  if (!process.argv.includes("--acp")) return undefined
  const script = realpathSync(process.argv[1])
  const path = readFileSync(script, "utf8").match(/import\("(\.\/dist-\w+\.js)"\)/)?.[1]
  return path && new URL(path, pathToFileURL(script))
}

const url = findCore()
if (url) {
  const options = JSON.parse(readFileSync(process.env.HMZ_GEMINI, "utf8"))
  // So that the agent's commands do not load this file.
  delete process.env.HMZ_GEMINI
  process.env.NODE_OPTIONS = process.env.NODE_OPTIONS.replace(options.bridgeOption, "").trim()
  if (!process.env.NODE_OPTIONS) delete process.env.NODE_OPTIONS

  const core = await import(url)
  watchRequests(core, options)
  guardTools(core)
  configure(core, options)
  // Only here is it certain that this process runs the agent, and not a copy in a sandbox.
  wrap(core.Config.prototype, "initialize", (initialize) => {
    notify("_hmz/ready")
    return initialize()
  })
}
