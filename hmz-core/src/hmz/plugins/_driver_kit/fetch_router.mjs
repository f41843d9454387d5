// Runs inside a CLI, for fetch_router.py. In a probe it reports the first model request in place
// of sending it. In a session it sends model requests to the endpoint.

import { writeSync } from "node:fs"

const route = JSON.parse(process.env.HMZ_ROUTE ?? "null")
const ROUTABLE = /\/(chat\/completions|responses|(v1\/)?messages)$/
const UNROUTABLE = /(generateContent|rawPredict|\/converse|\/invoke)[\w-]*$/i
// Anthropic's subscriptions, whose token can also be given as if it were a key.
const LOGIN_TOKEN = /^sk-ant-oat/
// A CLI may replace a variable with one from its own files.
const inherited = Object.entries(process.env)

export const isProbe = !route
/** The variables that hold the token in place of the key. */
export const tokenVariables = route?.variables ?? []
let hasLogin = false

/** Ends a probe, because the requests cannot be routed. */
export const refuse = (refusal) => report({ refusal })

/** Tells a probe that the request's credential will be a login, which the CLI keeps. */
export function expectLogin() {
  hasLogin = true
}

/** Returns a function to use in place of `fetch`. */
export function intercept(fetch) {
  async function intercepted(input, init) {
    const url = new URL(input.url ?? input)
    const isForModel = isModelRequest(url, input, init)
    const isRouted = route && url.href.startsWith(`${route.from}/`) && (route.token || isForModel)
    if (!isForModel && !isRouted) return fetch(input, init)
    const headers = new Headers(init?.headers ?? input.headers)
    if (isProbe) reportRequest(url, headers)
    if (!isRouted) return refusalOf(url)
    if (route.token && bearerIn(headers)) headers.set("authorization", `Bearer ${route.token}`)
    if (route.token && headers.has("x-api-key")) headers.set("x-api-key", route.token)
    const target = route.to + url.href.slice(route.from.length)
    // `proxy` is Bun's, and would take the request away from loopback.
    const options = { ...init, headers: Object.fromEntries(headers), proxy: undefined }
    return fetch(input.url ? new Request(target, input) : target, options)
  }
  return Object.assign(intercepted, fetch)
}

function isModelRequest({ pathname }, input, init) {
  if ((init?.method ?? input.method)?.toUpperCase() !== "POST") return false
  if (!ROUTABLE.test(pathname) && !UNROUTABLE.test(pathname)) return false
  try {
    // An MCP server may have such a path too.
    return !JSON.parse(init.body).jsonrpc
  } catch {
    return true
  }
}

const bearerIn = (headers) => headers.get("authorization")?.match(/^Bearer (.+)/i)?.[1]

function refusalOf({ host }) {
  const message =
    `hmz routes this session to ${new URL(route.from).host} only, and did not send a request for ` +
    `another base URL, at ${host}. Use that provider's models, and set it outside the project.`
  const error = { type: "invalid_request_error", message }
  return Response.json({ type: "error", error }, { status: 400 })
}

function reportRequest({ origin, pathname }, headers) {
  if (!ROUTABLE.test(pathname)) refuse("its model speaks neither Anthropic's API nor OpenAI's")
  const keys = new Set([bearerIn(headers), headers.get("x-api-key")].filter(Boolean))
  if (keys.size > 1) refuse("it sends its provider two different keys")
  const [key] = hasLogin ? [] : [...keys].filter((key) => !LOGIN_TOKEN.test(key))
  // A short key is a placeholder such as "public", which any variable might hold.
  const holdsKey = ([name, value]) =>
    key.length >= 16 ? value.includes(key) : value === key && /KEY|TOKEN/i.test(name)
  const holders = key ? [...inherited, ...Object.entries(process.env)].filter(holdsKey) : []
  const variables = [...new Set(holders.map(([name]) => name))]
  report({ base_url: origin + pathname.replace(ROUTABLE, ""), api_key: key, variables })
}

function report(found) {
  writeSync(1, `\nhmz-route ${JSON.stringify(found)}\n`)
  // Not process.exit, which a CLI may have replaced, and which would let the request go on.
  process.kill(process.pid, "SIGKILL")
}
