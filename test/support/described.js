import fs from 'node:fs';
import path from 'node:path';
import { inspect } from '../../dist/index.js';
import { toyLlama } from './models.js';
import { scratchPath } from './scratch.js';

const TINY = { hidden_size: 64, intermediate_size: 64, num_hidden_layers: 1 };

/** A tiny Llama in a folder of this name. Each of `files` is bytes, text, a JSON value, or an edit of one. */
export function modelWith(files, { name = 'llama', config = {} } = {}) {
  const folder = scratchPath(name);
  fs.renameSync(toyLlama({ config: { ...TINY, ...config } }), folder);
  for (const [relative, content] of Object.entries(files)) {
    const file = path.join(folder, relative);
    const value = typeof content === 'function' ? content(JSON.parse(fs.readFileSync(file))) : content;
    fs.mkdirSync(path.dirname(file), { recursive: true });
    fs.writeFileSync(file, typeof value === 'string' || Buffer.isBuffer(value) ? value : JSON.stringify(value));
  }
  return folder;
}

/** An edit of tokenizer.json that adds special tokens, from id 300 on. */
export const addingTokens = (texts) => (json) => {
  const added = texts.map((content, index) => ({ ...json.added_tokens[0], id: 300 + index, content }));
  return { ...json, added_tokens: [...json.added_tokens, ...added] };
};

/** A GGUF's values under a prefix, by the rest of their keys. */
export async function keysUnder(prefix, file) {
  const entries = Object.entries((await inspect(file)).metadata).filter(([key]) => key.startsWith(prefix));
  return Object.fromEntries(entries.map(([key, value]) => [key.slice(prefix.length), value]));
}
