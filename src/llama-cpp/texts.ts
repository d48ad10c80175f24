// The texts that models are run on: the user's, or the project's own in texts/.

import fs from 'node:fs';
import { z } from 'zod';
import { WeightsmithError } from '../errors.js';
import type { ExtraInputs } from '../run/inputs.js';
import { groupDigits } from '../text/phrases.js';

const messageSchema = z.looseObject({
  role: z.string(),
  content: z.string().nullish(),
  tool_calls: z.array(z.looseObject({ function: z.unknown() })).nullish(),
});
const conversationSchema = z.object({ messages: z.array(messageSchema).min(1), tools: z.array(z.unknown()).nullish() });
const sampleSchema = z.union([conversationSchema, z.object({ text: z.string() })]);

export type Message = z.infer<typeof messageSchema>;
export type Conversation = z.infer<typeof conversationSchema>;
/** As a line of a Hugging Face data set has it. */
type Sample = z.infer<typeof sampleSchema>;

export interface Text {
  /** As results and an importance matrix name it. */
  readonly name: string;
  readonly samples: readonly Sample[];
}

export const isConversation = (sample: Sample): sample is Conversation => 'messages' in sample;

const ownText = (name: string): string => fs.readFileSync(new URL(`../../texts/${name}`, import.meta.url), 'utf8');

export async function defaultCalibrationText(): Promise<Text> {
  const { parse } = await import('yaml');
  return { name: "weightsmith's calibration text", samples: parse(ownText('calibration.yaml')) };
}

export function defaultEvaluationText(): Text {
  return { name: "weightsmith's evaluation text", samples: [{ text: ownText('evaluation.txt') }] };
}

function parseSample(line: string, place: string): Sample {
  try {
    return sampleSchema.parse(JSON.parse(line));
  } catch (error) {
    const fault = error instanceof SyntaxError ? 'is not JSON' : 'is neither a text nor a conversation';
    const remedy = 'Each line needs {"text": "…"}, or {"messages": [{"role": "user", "content": "…"}]}.';
    throw new WeightsmithError('bad-json', `${place} ${fault}. ${remedy}`);
  }
}

/** Few texts have more bytes than this to a token, so one that has fewer in all is refused without a tokenizer. */
const BYTES_PER_TOKEN = 4;

/** Plain text, or a `.jsonl` file of samples. llama.cpp needs `tokens` at least. */
export async function readText(file: string, tokens: number, inputs: ExtraInputs): Promise<Text> {
  const { name, text: written } = await inputs.text(file);
  const text = written.replace(/\r\n?/g, '\n');
  if (text.includes('\0')) throw new WeightsmithError('usage', `${name} is not a text file. Give --text plain text.`);
  const bytes = Buffer.byteLength(text.trim());
  if (bytes < BYTES_PER_TOKEN * tokens) {
    const found = `${name} is too short: it has ${groupDigits(bytes)} bytes, and llama.cpp needs ${groupDigits(tokens)} tokens.`;
    throw new WeightsmithError('usage', `${found} Give it 10 kB of text or more, or leave out --text.`);
  }
  if (!/\.jsonl$/i.test(name)) return { name, samples: [{ text }] };
  const lines = text.split('\n').map((line, index) => ({ line, place: `${name} line ${index + 1}` }));
  return { name, samples: lines.filter(({ line }) => line.trim()).map(({ line, place }) => parseSample(line, place)) };
}

/** A conversation for a model that has no chat template. */
export function transcriptOf({ messages }: Conversation): string {
  return messages.map((message) => `${message.role}: ${contentOf(message)}`).join('\n');
}

/** With any calls of tools spelled out. */
export function contentOf({ content, tool_calls }: Message): string {
  const calls = (tool_calls ?? []).map((call) => JSON.stringify(call.function));
  return [content, ...calls].filter(Boolean).join('\n');
}

export function plainTextOf({ samples }: Text): string {
  return samples.map((sample) => (isConversation(sample) ? transcriptOf(sample) : sample.text)).join('\n\n');
}
