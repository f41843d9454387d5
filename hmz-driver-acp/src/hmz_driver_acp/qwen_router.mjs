// Loaded into Qwen Code before it starts, to put hmz's router in place of its `fetch`.

import { readdirSync, readFileSync, realpathSync } from "node:fs"
import { pathToFileURL } from "node:url"

const ROUTABLE = ["openai", "openai-responses", "anthropic"]

async function route(chunks) {
  const router = await import(process.env.HMZ_ROUTER)
  const files = readdirSync(chunks).map((name) => new URL(name, chunks))
  const { default: undici } = await import(files.find(({ href }) => /\/undici-[^/]*$/.test(href)))
  undici.fetch = router.intercept(undici.fetch)
  globalThis.fetch = router.intercept(globalThis.fetch)
  if (!router.isProbe) return
  const isCore = (file) => /\/chunk-[^/]*$/.test(file.href) && readFileSync(file).includes("var Config = class")
  const { Config } = await import(files.find(isCore))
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
  await config.refreshAuth(type, true)
  const contents = [{ role: "user", parts: [{ text: "Hello." }] }]
  const request = { model: config.getModel(), contents, config: {} }
  await (await config.getContentGenerator().generateContentStream(request, "hmz")).next()
}

// The first process is only a launcher, which starts cli.js.
const program = pathToFileURL(realpathSync(process.argv[1]))
if (program.pathname.endsWith("/cli.js")) {
  // The agent's own Node.js programs must not load this.
  process.env.NODE_OPTIONS = process.env.NODE_OPTIONS.replace(/ ?--import=\S*qwen_router\.mjs/, "")
  await route(new URL("chunks/", program))
}
