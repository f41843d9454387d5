// Loaded into Qwen Code before it starts, to put hmz's router in place of its `fetch`.

import { readdirSync, readFileSync, realpathSync } from "node:fs"
import { pathToFileURL } from "node:url"

const ROUTABLE = ["openai", "openai-responses", "anthropic"]
const program = pathToFileURL(realpathSync(process.argv[1]))

function importChunk(prefix, text = "") {
  const folder = new URL("chunks/", program)
  const names = readdirSync(folder).filter((name) => name.startsWith(prefix))
  return import(names.map((name) => new URL(name, folder)).find((file) => readFileSync(file).includes(text)))
}

async function route() {
  const router = await import(process.env.HMZ_ROUTER)
  const { default: undici } = await importChunk("undici-")
  undici.fetch = router.intercept(undici.fetch)
  globalThis.fetch = router.intercept(globalThis.fetch)
  // For each session, Qwen overwrites its variables with those in its files.
  const set = (variables, name, value) => router.tokenVariables.includes(name) || Reflect.set(variables, name, value)
  process.env = new Proxy(process.env, { set })
  if (!router.isProbe) return
  const { Config } = await importChunk("chunk-", "var Config = class")
  // By then Qwen has read its settings, and has started no hook or MCP server.
  Config.prototype.initialize = function () {
    return beginRequest(this, router).finally(() => process.exit(1))
  }
}

async function beginRequest(config, { refuse }) {
  const type = config.getModelsConfig().getCurrentAuthType()
  if (type && !ROUTABLE.includes(type)) refuse(`its auth type is ${type}`)
  const hasProxyVariable = Object.keys(process.env).some((name) => /^https?_proxy$/i.test(name))
  if (config.getProxy() && !hasProxyVariable) refuse("its proxy is in its settings: set HTTPS_PROXY")
  // These are the steps with which Qwen opens a session.
  const { loadSettings, reloadEnvironment } = await importChunk("settings-", "reloadEnvironment")
  await config.refreshAuth(type, true)
  reloadEnvironment(loadSettings().merged, process.cwd())
  await config.refreshAuth(type, true)
  const contents = [{ role: "user", parts: [{ text: "Hello." }] }]
  const request = { model: config.getModel(), contents, config: {} }
  await (await config.getContentGenerator().generateContentStream(request, "hmz")).next()
}

// The first process is only a launcher, which starts cli.js.
if (program.pathname.endsWith("/cli.js")) {
  // The agent's own Node.js programs must not load this.
  process.env.NODE_OPTIONS = process.env.NODE_OPTIONS.replace(/ ?--import=\S*qwen_router\.mjs/, "")
  await route()
}
