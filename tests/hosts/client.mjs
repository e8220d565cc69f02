// Takes a server's entry as JSON, asks bob through it with the TypeScript SDK, and prints each outcome.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const client = new Client({ name: "host", version: "1" });
await client.connect(new StdioClientTransport(JSON.parse(process.argv.at(-1))));
await client.listTools();

const call = async (name, args) => JSON.parse((await client.callTool({ name, arguments: args })).content[0].text);
const outcomes = [await call("ask_agent", { to: "bob", message: "typescript" })];
while (outcomes.at(-1).status === "pending") {
  outcomes.push(await call("wait_for_answer", { request_id: outcomes.at(-1).request_id }));
}
await client.close();
console.log(JSON.stringify(outcomes));
