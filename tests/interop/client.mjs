// Takes URL, TOKEN and MESSAGES, asks bob each message with the TypeScript SDK, and prints the outcomes.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, token, messages] = process.argv.slice(-3);
const client = new Client({ name: "interop", version: "1" });
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));

const tools = (await client.listTools()).tools.map((tool) => tool.name);
const outcomes = [];
for (const message of JSON.parse(messages)) {
  // With a progress handler, the call carries a progress token.
  const call = { name: "ask_agent", arguments: { to: "bob", message } };
  const result = await client.callTool(call, undefined, { onprogress() {} });
  outcomes.push(JSON.parse(result.content[0].text));
}
await client.close();
console.log(JSON.stringify({ tools, outcomes }));
