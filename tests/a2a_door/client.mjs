// Takes URL, TOKEN and a binding. Runs tasks with the JavaScript SDK, and prints what came back.
import { ListTasksRequest, SendMessageRequest, StreamResponse, Task } from "@a2a-js/sdk";
import { ClientFactory, ClientFactoryOptions } from "@a2a-js/sdk/client";

const [url, token, binding] = process.argv.slice(-3);
const options = ClientFactoryOptions.createFrom(ClientFactoryOptions.default, { preferredTransports: [binding] });
const client = await new ClientFactory(options).createFromUrl(url);
const signed = { serviceParameters: { Authorization: `Bearer ${token}` } };
const request = (parts, more) =>
  SendMessageRequest.fromJSON({ message: { messageId: "m-1", role: "ROLE_USER", parts, ...more } });

const parts = [{ text: "Hello" }, { data: { pr: 7 } }, { raw: "AP8=", filename: "a.bin" }];
const sent = await client.sendMessage(request(parts), signed);
const got = await client.getTask({ id: sent.id }, signed);
const asked = await client.sendMessage(request([{ text: "question" }]), signed);
const streamed = [];
for await (const event of client.sendMessageStream(request([{ text: "eu-west" }], { taskId: asked.id }), signed)) {
  streamed.push(StreamResponse.toJSON(event));
}
const listed = await client.listTasks(ListTasksRequest.fromJSON({ contextId: asked.contextId }), signed);
const tasks = [sent, got, asked, ...listed.tasks].map(Task.toJSON);
console.log(JSON.stringify({ binding: client.transport.protocolName, tasks, streamed }));
