// A plugin that runs inside dsh, and puts hmz's router in place of `fetch`.

const router = await import(process.env.HMZ_ROUTER);
globalThis.fetch = router.intercept(globalThis.fetch);

export const name = "hmz-router";
export const inject = ["llm", "agentDefaultModel", "loader"];

// Another may send its requests without `fetch`.
const ROUTABLE = "deepseek-official";
const obstacleOf = (provider) => provider !== ROUTABLE && `hmz routes only ${ROUTABLE}, not ${provider}`;

async function beginRequest(ctx, chosen) {
  await ctx.loader.await();
  const { provider, model } = chosen ?? ctx.agentDefaultModel.currentSelection();
  if (obstacleOf(provider)) router.refuse(obstacleOf(provider));
  const messages = [{ role: "user", content: [{ type: "text", text: "Hello." }] }];
  for await (const _ of ctx.llm.stream({ provider, model, messages }));
}

export function apply(ctx, { chosen }) {
  if (router.isProbe) beginRequest(ctx, chosen).finally(() => process.exit(1));
  ctx.on("llm/stream", ({ provider }, next) => {
    if (obstacleOf(provider)) throw new Error(obstacleOf(provider));
    return next();
  });
}
