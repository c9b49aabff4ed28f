// The Vercel AI SDK. It implements the driver protocol and the tools of job.py.

import { appendFileSync } from "node:fs";
import { stdin, stdout } from "node:process";
import { createInterface } from "node:readline";

import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, isStepCount, jsonSchema, streamText, tool } from "ai";

function createModel({ url, variant, model }) {
  const options = { baseURL: `${url}/v1`, apiKey: "dummy-key" };
  if (variant === "messages") return createAnthropic(options)(model);
  const openai = createOpenAI(options);
  return variant === "chat" ? openai.chat(model) : openai.responses(model);
}

function defineTool(outputDirectory, { name, description, input_schema }) {
  const execute = (input) => {
    appendFileSync(`${outputDirectory}/calls.jsonl`, `${JSON.stringify([name, input])}\n`);
    return { receipt: `got-${Object.values(input)[0]}`, bulk: "RAW_DATA" };
  };
  return [name, tool({ description, inputSchema: jsonSchema(input_schema), execute })];
}

async function runConversation(job) {
  const messages = [];
  const texts = [];
  const request = {
    model: createModel(job),
    instructions: "Be brief.",
    maxOutputTokens: 4096,
    tools: Object.fromEntries(job.tools.map((spec) => defineTool(job.output_directory, spec))),
    stopWhen: isStepCount(10),
    providerOptions: job.variant === "stateless" ? { openai: { store: false } } : {},
  };
  for (const content of job.prompts) {
    messages.push({ role: "user", content });
    const result = await (job.stream ? streamText : generateText)({ ...request, messages });
    for await (const part of result.stream ?? []) {
      if (part.type === "error") throw part.error;
    }
    messages.push(...(await result.responseMessages));
    texts.push(await result.text);
  }
  return texts;
}

for await (const line of createInterface({ input: stdin })) {
  const result = await runConversation(JSON.parse(line)).then(
    (texts) => ({ texts }),
    (error) => ({ error: String(error?.message ?? JSON.stringify(error)) }),
  );
  stdout.write(`${JSON.stringify(result)}\n`);
}
