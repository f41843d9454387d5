// An opencode plugin that puts hmz's router in place of `fetch`.

import { readFileSync } from "node:fs"
import { homedir } from "node:os"

// Any other package may speak another API, or send its requests without `fetch`.
const ROUTABLE = [
  ...["anthropic", "cerebras", "deepinfra", "groq", "mistral", "openai", "openai-compatible", "togetherai", "xai"].map(
    (name) => `@ai-sdk/${name}`,
  ),
  "@openrouter/ai-sdk-provider",
]
// Their credentials are not plain keys.
const CLOUDS = /azure|bedrock|copilot|vertex/

function hasLogin(provider) {
  const { OPENCODE_AUTH_CONTENT: content, XDG_DATA_HOME: data } = process.env
  try {
    const text = content || readFileSync(`${data || `${homedir()}/.local/share`}/opencode/auth.json`)
    return JSON.parse(text)[provider]?.type === "oauth"
  } catch {
    return false
  }
}

function findObstacle({ providerID, api }) {
  if (CLOUDS.test(providerID) || !ROUTABLE.includes(api.npm)) return `hmz cannot route ${providerID} (${api.npm})`
  if (hasLogin(providerID)) return `hmz cannot route opencode's login to ${providerID}, only an API key`
}

let isIntercepting = false

export default async function route() {
  const router = await import(process.env.HMZ_ROUTER)
  // opencode loads a plugin more than once.
  if (!isIntercepting) globalThis.fetch = router.intercept(globalThis.fetch)
  isIntercepting = true
  return {
    async config(config) {
      if (router.isProbe) config.mcp = {}
    },
    async "chat.params"({ model }) {
      const obstacle = findObstacle(model)
      if (obstacle && router.isProbe) router.refuse(obstacle)
      if (obstacle) throw new Error(obstacle)
    },
  }
}
