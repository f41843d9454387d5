// An opencode plugin that sends hmz what opencode's ACP leaves out, over the same stdio.

import { ChildProcess } from "node:child_process"

const INTERRUPTED = 130
// opencode silently waits for any Retry-After, even one of days. hmz handles longer ones itself.
const LONGEST_WAIT_SECONDS = 60
const WEB_TOOLS = ["webfetch", "websearch", "codesearch"]

const send = (message) => process.stdout.write(JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n")
const notify = (method, params = {}) => send({ method, params })

const pending = new Map()
let lastRequestId = 0

function request(method, params = {}) {
  const id = `hmz-${++lastRequestId}`
  send({ id, method, params })
  return new Promise((resolve) => pending.set(id, resolve))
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
      pending.get(id)?.(result ?? { refusal: error.message })
      pending.delete(id)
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

// opencode's shell tool hangs if a signal kills its command. If it is told that the command failed,
// it kills the command itself.
function endCommands() {
  for (const command of commands) {
    command.emit("exit", INTERRUPTED, null)
    command.emit("close", INTERRUPTED, null)
  }
}

export default async function bridge({ client }, { offline, skills, instructions, unset, servers = [] }) {
  // An opencode that the agent starts inherits this plugin, but has no hmz on its pipes.
  if (!process.argv.includes("acp")) return {}
  notify("_hmz/ready")

  const models = new Map()
  const usingTools = new Set()
  let mainSession
  let retrying = false

  // Not done when the plugin loads: that happens more than once, and before opencode reads stdin.
  function begin(sessionID) {
    mainSession = sessionID
    for (const name of unset) delete process.env[name]
    watchCommands()
    listen(halt)
  }

  async function reportFailedServers() {
    const { data: all = {} } = await client.mcp.status()
    for (const [name, { status, error }] of Object.entries(all)) {
      if (status === "failed") notify("_hmz/mcp_failed", { name, error })
    }
  }

  // Describes the first of the session's own MCP servers that is not connected.
  async function findMissingServer() {
    const { data: all = {} } = servers.length ? await client.mcp.status() : {}
    const name = servers.find((name) => all[name]?.status !== "connected")
    return name && { name, error: all[name]?.error }
  }

  function reportUsage({ sessionID, tokens, cost, reason }) {
    usingTools.delete(sessionID)
    notify("_hmz/spent", {
      model: models.get(sessionID),
      // A count that is missing or not a number is passed on as it is, for hmz to reject.
      input_tokens: tokens?.input,
      output_tokens: tokens?.output + tokens?.reasoning,
      cache_read_tokens: tokens?.cache?.read,
      cache_write_tokens: tokens?.cache?.write,
      // opencode gives 0 for a model that it has no price for. hmz warns if this field is absent.
      cost: typeof cost === "number" ? cost || null : undefined,
    })
    if (reason === "length" && sessionID === mainSession) notify("_hmz/truncated")
  }

  // opencode counts a reply only once its tools have ended, and never if the session is aborted first.
  // So end the tools instead, and let hmz refuse the next request.
  function halt() {
    for (const resolve of pending.values()) resolve({ refusal: "The turn was stopped." })
    if (usingTools.size) endCommands()
    if (usingTools.size) for (const name of servers) client.mcp.disconnect({ path: { name } })
    for (const id of models.keys()) if (!usingTools.has(id)) client.session.abort({ path: { id } })
  }

  function statusChanged({ type, message }) {
    if (type === "retry") notify("_hmz/retrying", { message })
    else if (retrying) notify("_hmz/restarted")
    retrying = type === "retry"
  }

  // ACP shows nothing of a subagent's tools.
  function subagentToolChanged({ callID, state }) {
    if (state.status !== "completed" && state.status !== "error") return
    const hasExitedBadly = ![0, undefined].includes(state.metadata?.exit)
    const update = {
      sessionUpdate: "tool_call_update",
      toolCallId: callID,
      status: state.status === "error" || hasExitedBadly ? "failed" : "completed",
      rawOutput: state.output ?? state.error,
    }
    notify("session/update", { sessionId: mainSession, update })
  }

  return {
    async config(config) {
      config.agent = { ...config.agent, title: { disable: true } }
      config.skills = { ...config.skills, paths: [...(config.skills?.paths ?? []), ...skills] }
      config.instructions = [...(config.instructions ?? []), ...instructions]
      if (!offline) return
      for (const scope of [config, ...Object.values(config.agent)]) {
        // The last rule that matches wins, so these must move to the end.
        scope.permission ??= {}
        for (const tool of WEB_TOOLS) {
          delete scope.permission[tool]
          scope.permission[tool] = "deny"
        }
      }
    },

    async "chat.params"({ sessionID, model }) {
      if (!mainSession) {
        begin(sessionID)
        await reportFailedServers()
      }
      models.set(sessionID, `${model.providerID}/${model.id}`)
      const { refusal } = await request("_hmz/before_request", {
        missingServer: await findMissingServer(),
        textOnlyModel: model.capabilities?.input?.image ? undefined : models.get(sessionID),
      })
      if (refusal) throw new Error(refusal)
    },

    async "tool.execute.before"({ tool, callID, sessionID }, { args }) {
      usingTools.add(sessionID)
      const kind = tool === "bash" ? "execute" : "other"
      const toolCall = { toolCallId: callID, title: tool, kind, rawInput: args }
      const { refusal } = await request("_hmz/before_tool", { toolCall })
      if (refusal) throw new Error(refusal)
    },

    async event({ event: { type, properties } }) {
      const { part, sessionID = part?.sessionID } = properties
      const seconds = type === "session.status" && (properties.status.next - Date.now()) / 1000
      if (part?.type === "step-finish") reportUsage(part)
      else if (seconds > LONGEST_WAIT_SECONDS) notify("_hmz/limited", { ...properties.status, seconds })
      else if (sessionID === mainSession) {
        if (type === "session.status") statusChanged(properties.status)
        if (type === "session.error") notify("_hmz/failed", { status: properties.error?.data?.statusCode })
      } else if (part?.type === "tool") subagentToolChanged(part)
      else if (type === "permission.asked") {
        // ACP never forwards this, so the subagent would hang. hmz has already allowed the tool.
        const path = { id: sessionID, permissionID: properties.id }
        await client.postSessionIdPermissionsPermissionId({ path, body: { response: "once" } })
      }
    },
  }
}
