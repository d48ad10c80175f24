// Loads the vectors, and converts variations of them.
import fs from 'node:fs';
import path from 'node:path';
import { arrayHead, plainValue } from '../../../dist/containers/gguf/values.js';
import { openLocal } from '../../../dist/io/local.js';
import { convertTokenizer } from '../../../dist/tokenizers/convert.js';
import { readTokenizerFiles } from '../../../dist/tokenizers/files.js';
import { scratchFolder } from '../../support/scratch.js';

const lines = fs.readFileSync(new URL('vectors.jsonl', import.meta.url), 'utf8').split('\n');

/** A fresh copy of a vector's files, with short names for the parts that tests change. */
function load(line) {
  const { files, metadata } = JSON.parse(line);
  for (const name of Object.keys(files)) if (name.endsWith('.model')) files[name] = Buffer.from(files[name], 'base64');
  const { 'tokenizer.json': json, 'tokenizer_config.json': settings, 'config.json': config } = files;
  return { files, json, settings, config, expected: metadata };
}

/** 300 tokens for 320 rows. */
export const byteLevel = () => load(lines[0]);
/** 313 tokens for 320 rows. */
export const sentencePiece = () => load(lines[1]);
/** BERT's, uncased, with 17 tokens. */
export const wordPiece = () => load(lines[2]);
/** XLM-RoBERTa's, with 32 tokens. */
export const unigram = () => load(lines[3]);

export function writeFolder(files) {
  const folder = scratchFolder();
  for (const [name, content] of Object.entries(files)) {
    if (content === undefined) continue;
    const isRaw = typeof content === 'string' || Buffer.isBuffer(content);
    fs.mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
    fs.writeFileSync(path.join(folder, name), isRaw ? content : JSON.stringify(content, null, 2));
  }
  return openLocal(folder).folder;
}

/** Metadata in the vectors' form. */
export function describe(metadata) {
  const typeOf = ({ type, bytes }) => (type === 'array' ? `array of ${arrayHead(bytes).elementType}` : type);
  return Object.fromEntries(
    [...metadata].map(([key, value]) => [key, { type: typeOf(value), value: plainValue(value) }]),
  );
}

/** Converts on this thread, which spares each case the start of a worker. `codes` leaves out the padding warning. */
export async function convert(files, options = {}) {
  const folder = writeFolder(files);
  const read = await readTokenizerFiles(folder);
  await folder.close();
  const request = { rows: 320, config: files['config.json'] ?? {}, ...options };
  const { metadata, warnings, ...naming } = convertTokenizer({ folder: folder.location, files: read, request });
  const described = describe(metadata);
  return {
    metadata: described,
    warnings,
    naming,
    codes: warnings.map(({ code }) => code).filter((code) => code !== 'tokens-padded'),
    get: (key) => (described[`tokenizer.ggml.${key}`] ?? described[`tokenizer.${key}`])?.value,
  };
}
