// Reads the files of a Hugging Face tokenizer, and words what is wrong with one.
import fs from 'node:fs';
import path from 'node:path';
import type { z } from 'zod';
import { WeightsmithError } from '../errors.js';
import { accessing } from '../io/descriptor.js';
import { statIfPresent } from '../io/local.js';
import { type Folder, readWhole } from '../io/source.js';
import { decodeText, isLfsPointer, lfsPointerError } from '../text/decode.js';
import { parseJsonObject } from '../text/json.js';
import { wordsIn } from '../text/phrases.js';

export interface TokenizerFile {
  readonly name: string;
  readonly location: string;
  readonly bytes: Uint8Array;
}

/** The tokenizer's files that exist, by their name in the folder. */
export type TokenizerFiles = ReadonlyMap<string, TokenizerFile>;

export const TEMPLATE_FOLDER = 'additional_chat_templates';

/** The files that can hold a vocabulary, of any kind of tokenizer. */
export const VOCABULARIES = wordsIn(`
  tokenizer.json tokenizer.model sentencepiece.bpe.model spiece.model tiktoken.model vocab.json vocab.txt
`);

const ALWAYS_READ = wordsIn(`
  tokenizer.json tokenizer.model tokenizer_config.json special_tokens_map.json added_tokens.json
  chat_template.jinja chat_template.json
`);
const READ_WITHOUT_TOKENIZER_JSON = wordsIn(`
  vocab.json merges.txt tiktoken.model vocab.txt sentencepiece.bpe.model spiece.model
`);
/** A remote subfolder cannot be listed, so there the customary names are tried. */
const CUSTOMARY_TEMPLATES = ['rag.jinja', 'tool_use.jinja'];

function additionalTemplateNames(folder: Folder): readonly string[] {
  if (folder.path === undefined) return CUSTOMARY_TEMPLATES;
  const subfolder = path.join(folder.path, TEMPLATE_FOLDER);
  if (!statIfPresent(subfolder)?.isDirectory()) return [];
  const names = accessing('read', subfolder, () => fs.readdirSync(subfolder));
  return names.filter((name) => name.endsWith('.jinja') && !name.startsWith('.')).sort();
}

async function readIfPresent(folder: Folder, name: string): Promise<TokenizerFile | undefined> {
  const isTopLevel = !name.includes('/');
  if (isTopLevel && folder.names?.includes(name) === false) return undefined;
  const source = await folder.open(name);
  return source && { name: source.name, location: source.location, bytes: await readWhole(source) };
}

export async function readTokenizerFiles(folder: Folder): Promise<TokenizerFiles> {
  const files = new Map<string, TokenizerFile>();
  async function read(names: readonly string[]): Promise<void> {
    const found = await Promise.all(names.map((name) => readIfPresent(folder, name)));
    for (const [index, name] of names.entries()) {
      const file = found[index];
      if (file) files.set(name, file);
    }
  }
  await read(ALWAYS_READ);
  if (!files.has('tokenizer.json')) await read(READ_WITHOUT_TOKENIZER_JSON);
  await read(additionalTemplateNames(folder).map((name) => `${TEMPLATE_FOLDER}/${name}`));
  return files;
}

/** `fault` continues a sentence that starts with the file. */
export function damaged(file: TokenizerFile, fault: string): WeightsmithError {
  return new WeightsmithError('bad-tokenizer', `${file.location} ${fault}. Mend it, or download it again.`);
}

export function unsupportedKind(file: TokenizerFile, kind: string): WeightsmithError {
  return new WeightsmithError(
    'unsupported',
    `${file.location} holds a tokenizer of the kind ${kind}; only byte-level BPE, SentencePiece BPE, WordPiece and ` +
      "Unigram convert to GGUF. Check that it is this model's tokenizer; if so, use llama.cpp's convert_hf_to_gguf.py.",
  );
}

export function refuseLfsPointer(file: TokenizerFile): void {
  if (isLfsPointer(file.bytes)) throw lfsPointerError([file.location]);
}

/** A text file with its line ends made LF, as Python reads it. */
export function readText(file: TokenizerFile): string {
  refuseLfsPointer(file);
  return decodeText(file.bytes).replace(/\r\n?/g, '\n');
}

export function readJson<Shape>(file: TokenizerFile, schema: z.ZodType<Shape>): Shape {
  const result = schema.safeParse(parseJsonObject(file.bytes, file.location));
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  throw damaged(file, `has a bad ${issue?.path.join('.')} (${issue?.message})`);
}

/** A token as a message shows it: quoted, with control characters escaped. */
export function quote(text: string): string {
  return JSON.stringify(text);
}

const OPEN_BRACE = 0x7b;
const LINE_FEED = 0x0a;
const CARRIAGE_RETURN = 0x0d;
const SPACE = 0x20;

/**
 * Removes the indentation of pretty-printed UTF-8 JSON, overwriting `bytes`. Line numbers stay as they were.
 * Indentation is half of a large tokenizer.json, and costs two bytes a space once decoded.
 */
export function stripIndentation(bytes: Uint8Array): Uint8Array {
  const isPrettyUtf8 = bytes[0] === OPEN_BRACE && (bytes[1] === LINE_FEED || bytes[1] === CARRIAGE_RETURN);
  if (!isPrettyUtf8) return bytes;
  let kept = 0;
  let previous = 0;
  for (let at = 0; at < bytes.length; at++) {
    const byte = bytes[at] as number;
    // A JSON string cannot hold a raw line feed, so this space is outside one.
    if (byte === SPACE && previous === LINE_FEED) continue;
    bytes[kept++] = byte;
    previous = byte;
  }
  return bytes.subarray(0, kept);
}

/** A chat template. One with no name of its own is called `default`. */
export type NamedTemplate = readonly [name: string, template: string];

export function jinjaTemplates(files: TokenizerFiles): NamedTemplate[] {
  const templates: NamedTemplate[] = [];
  for (const [name, file] of files) {
    if (name === 'chat_template.jinja') templates.push(['default', readText(file)]);
    else if (name.startsWith(TEMPLATE_FOLDER)) {
      templates.push([name.slice(`${TEMPLATE_FOLDER}/`.length, -'.jinja'.length), readText(file)]);
    }
  }
  return templates;
}
