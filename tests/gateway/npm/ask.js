// Streams each scripted reply through each API, and prints what arrived and what was thrown.
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const [patient, hasty] = process.argv.slice(2);
const messages = [{ role: "user", content: "hi" }];
const openai = (url) => new OpenAI({ baseURL: `${url}/v1`, apiKey: "test" });

const apis = {
  async *chat(url, model) {
    const stream = await openai(url).chat.completions.create({ model, messages, stream: true });
    for await (const chunk of stream) yield chunk.choices[0].delta.content ?? "";
  },
  async *responses(url, model) {
    const stream = await openai(url).responses.create({ model, input: "hi", stream: true });
    for await (const event of stream) {
      if (event.type === "response.output_text.delta") yield event.delta;
    }
  },
  async *messages(url, model) {
    const client = new Anthropic({ baseURL: url, apiKey: "test" });
    const stream = await client.messages.create({ model, messages, max_tokens: 99, stream: true });
    for await (const event of stream) yield event.delta?.text ?? "";
  },
};

async function outcome(api, model) {
  let text = "";
  try {
    for await (const piece of api(model.startsWith("late") ? hasty : patient, model)) text += piece;
    return { text };
  } catch (error) {
    return { text, status: error.status, code: error.code ?? error.error?.error?.code ?? `${error}` };
  }
}

const results = {};
await Promise.all(
  Object.entries(apis).map(async ([name, api]) => {
    results[name] = {};
    for (const model of ["good", "bad", "late good", "late bad"]) {
      results[name][model] = await outcome(api, model);
    }
  }),
);
console.log(JSON.stringify(results));
