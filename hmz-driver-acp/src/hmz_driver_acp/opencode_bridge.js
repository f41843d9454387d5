// An opencode plugin that tells hmz what opencode's ACP does not, on the same pipes.

import { ChildProcess } from "node:child_process"

const INTERRUPTED = 130
// opencode sleeps out any Retry-After in silence, though it be for days.
const LONGEST_WAIT_SECONDS = 60
const WEB_TOOLS = ["webfetch", "websearch", "codesearch"]

const send = (message) => process.stdout.write(JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n")
const tell = (method, params = {}) => send({ method, params })

const waiting = new Map()
let asked = 0

function ask(method, params = {}) {
  const id = `hmz-${++asked}`
  send({ id, method, params })
  return new Promise((resolve) => waiting.set(id, resolve))
}

function listen(halt) {
  const decoder = new TextDecoder()
  let unfinished = ""
  process.stdin.on("data", (chunk) => {
    const lines = (unfinished + decoder.decode(chunk, { stream: true })).split("\n")
    unfinished = lines.pop()
    for (const line of lines.filter((line) => /"id":"hmz-|"method":"_hmz/.test(line))) {
      const { id, method, result, error } = JSON.parse(line)
      if (method === "_hmz/halt") halt()
      waiting.get(id)?.(result ?? { refusal: error.message })
      waiting.delete(id)
    }
  })
}

const commands = new Set()

function watchCommands() {
  const spawn = ChildProcess.prototype.spawn
  ChildProcess.prototype.spawn = function (...options) {
    commands.add(this)
    this.once("close", () => commands.delete(this))
    return spawn.apply(this, options)
  }
}

// opencode's shell tool hangs if a signal ends its command. Told of a failure, it sends one itself.
function endCommands() {
  for (const command of commands) {
    command.emit("exit", INTERRUPTED, null)
    command.emit("close", INTERRUPTED, null)
  }
}

export default async function bridge({ client }, { offline, skills, unset }) {
  // An opencode that the agent starts inherits this plugin, but has no hmz on its pipes.
  if (!process.argv.includes("acp")) return {}
  tell("_hmz/ready")

  const models = new Map()
  const usingTools = new Set()
  let main
  let retrying = false

  // Not at loading: that happens more than once, and before opencode has read its first lines.
  function begin(sessionID) {
    main = sessionID
    for (const name of unset) delete process.env[name]
    watchCommands()
    listen(halt)
  }

  function spent({ sessionID, tokens, cost }) {
    usingTools.delete(sessionID)
    tell("_hmz/spent", {
      model: models.get(sessionID),
      input_tokens: tokens.input,
      output_tokens: tokens.output + tokens.reasoning,
      cache_read_tokens: tokens.cache.read,
      cache_write_tokens: tokens.cache.write,
      // Zero is what opencode gives a model that it has no price for.
      cost: cost || null,
    })
  }

  // A reply is counted only once its tools have ended, and never if the session is aborted first.
  // So end the tools instead: hmz then refuses the next request.
  function halt() {
    for (const resolve of waiting.values()) resolve({ refusal: "The turn was stopped." })
    if (usingTools.size) endCommands()
    for (const id of models.keys()) if (!usingTools.has(id)) client.session.abort({ path: { id } })
  }

  function statusChanged({ type, message }) {
    if (type === "retry") tell("_hmz/retrying", { message })
    else if (retrying) tell("_hmz/restarted")
    retrying = type === "retry"
  }

  // ACP shows nothing of a subagent's tools.
  function subagentToolChanged({ callID, state }) {
    if (state.status !== "completed" && state.status !== "error") return
    const update = {
      sessionUpdate: "tool_call_update",
      toolCallId: callID,
      status: state.status === "error" ? "failed" : "completed",
      rawOutput: state.output ?? state.error,
    }
    tell("session/update", { sessionId: main, update })
  }

  return {
    async config(config) {
      config.agent = { ...config.agent, title: { disable: true } }
      config.skills = { ...config.skills, paths: [...(config.skills?.paths ?? []), ...skills] }
      if (!offline) return
      for (const holder of [config, ...Object.values(config.agent)]) {
        // The last rule that matches wins, so these must move to the end.
        holder.permission ??= {}
        for (const tool of WEB_TOOLS) {
          delete holder.permission[tool]
          holder.permission[tool] = "deny"
        }
      }
    },

    async "chat.params"({ sessionID, model }) {
      if (!main) begin(sessionID)
      models.set(sessionID, `${model.providerID}/${model.id}`)
      const { refusal } = await ask("_hmz/before_request")
      if (refusal) throw new Error(refusal)
    },

    async "tool.execute.before"({ tool, callID, sessionID }, { args }) {
      usingTools.add(sessionID)
      const kind = tool === "bash" ? "execute" : "other"
      const toolCall = { toolCallId: callID, title: tool, kind, rawInput: args }
      const { refusal } = await ask("_hmz/before_tool", { toolCall })
      if (refusal) throw new Error(refusal)
    },

    async event({ event: { type, properties } }) {
      const { part, sessionID = part?.sessionID } = properties
      const seconds = type === "session.status" && (properties.status.next - Date.now()) / 1000
      if (part?.type === "step-finish") spent(part)
      else if (seconds > LONGEST_WAIT_SECONDS) tell("_hmz/limited", { ...properties.status, seconds })
      else if (sessionID === main) {
        if (type === "session.status") statusChanged(properties.status)
        if (type === "session.error") tell("_hmz/failed", { status: properties.error?.data?.statusCode })
      } else if (part?.type === "tool") subagentToolChanged(part)
      else if (type === "permission.asked") {
        // ACP never passes this on, so the subagent would wait for ever. Its tool was allowed above.
        const path = { id: sessionID, permissionID: properties.id }
        await client.postSessionIdPermissionsPermissionId({ path, body: { response: "once" } })
      }
    },
  }
}
