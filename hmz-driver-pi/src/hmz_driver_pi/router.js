// Runs inside pi and omp, and puts hmz's router in place of `fetch`.

const ROUTABLE = ["anthropic-messages", "openai-completions", "openai-responses", "openrouter"];
// Their credentials are not plain keys.
const CLOUDS = /azure|bedrock|copilot|vertex/;
const INTERCEPTING = Symbol.for("hmz.router");

// omp reaches Anthropic without `fetch`, unless there is a proxy. So hmz names one, and the router
// takes it off again. This returns true if omp would ignore it.
async function avoidsFetch({ provider, baseUrl }) {
  if (provider !== "anthropic" || !process.env.PI_PROXY_ANTHROPIC) return false;
  const { shouldBypassProxy } = await import("@oh-my-pi/pi-ai/utils/proxy");
  const urls = [baseUrl, process.env.ANTHROPIC_BASE_URL].filter((url) => url?.startsWith("https:"));
  return urls.some((url) => shouldBypassProxy(new URL(url)));
}

async function findObstacle(model) {
  if (CLOUDS.test(model.provider) || !ROUTABLE.includes(model.api)) {
    return `hmz cannot route ${model.provider} (${model.api})`;
  }
  if (await avoidsFetch(model).catch(() => true)) return "hmz cannot route an Anthropic host that is private or in NO_PROXY";
}

export default async function (pi) {
  const router = await import(process.env.HMZ_ROUTER);
  // omp loads this again for each subagent.
  globalThis[INTERCEPTING] ??= globalThis.fetch = router.intercept(globalThis.fetch);
  pi.on(router.isProbe ? "before_agent_start" : "before_provider_request", async (_, ctx) => {
    const obstacle = await findObstacle(ctx.model);
    if (obstacle && router.isProbe) router.refuse(obstacle);
    if (obstacle) ctx.abort();
    if (ctx.modelRegistry.isUsingOAuth(ctx.model)) router.expectLogin();
  });
}
