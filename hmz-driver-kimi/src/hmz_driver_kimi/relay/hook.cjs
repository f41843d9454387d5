// The command that Kimi's hooks run. It sends the hook's input to the relay, and exits with status 2
// and the reason if the call is refused.
const relay = require("node:net").connect("hook.sock");
const seconds = Number(process.argv[2]);
let reply = "";

function refuse(reason) {
  process.stderr.write(reason, () => process.exit(2));
}

setTimeout(refuse, seconds * 1000, `The flow did not allow this within ${seconds} seconds.`);
process.stdin.pipe(relay).setEncoding("utf8");
relay.on("data", (text) => (reply += text));
relay.on("end", () => {
  const { allowed, reason } = JSON.parse(reply);
  if (allowed) process.exit(0);
  refuse(reason ?? "The flow could not be asked about this.");
});
