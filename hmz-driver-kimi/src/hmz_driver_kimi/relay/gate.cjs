// The command of Kimi's hooks: hands the call to the relay, and fails with the reason for a refusal.
const relay = require("node:net").connect("gate.sock");
const seconds = Number(process.argv[2]);
let verdict = "";

function refuse(reason) {
  process.stderr.write(reason, () => process.exit(2));
}

setTimeout(refuse, seconds * 1000, `The flow did not allow this within ${seconds} seconds.`);
process.stdin.pipe(relay).setEncoding("utf8");
relay.on("data", (text) => (verdict += text));
relay.on("end", () => {
  const { allowed, reason } = JSON.parse(verdict);
  if (allowed) process.exit(0);
  refuse(reason ?? "The flow could not be asked about this.");
});
