import fs from 'node:fs';
import path from 'node:path';
import { statIfPresent } from '../io/local.js';
import { type Folder, readWhole } from '../io/source.js';
import { explainSystemError } from '../io/system-error.js';

export interface TokenizerFile {
  readonly name: string;
  readonly location: string;
  readonly bytes: Uint8Array;
}

/** The tokenizer's files that exist, by their name in the folder. */
export type TokenizerFiles = ReadonlyMap<string, TokenizerFile>;

export const TEMPLATE_FOLDER = 'additional_chat_templates';

/** The files that can hold a vocabulary, of any kind of tokenizer. */
export const VOCABULARIES = ['tokenizer.json', 'tokenizer.model', 'spiece.model', 'vocab.json', 'vocab.txt'];

const ALWAYS_READ = [
  'tokenizer.json',
  'tokenizer.model',
  'tokenizer_config.json',
  'special_tokens_map.json',
  'added_tokens.json',
  'chat_template.jinja',
  'chat_template.json',
];
const READ_WITHOUT_TOKENIZER_JSON = ['vocab.json', 'merges.txt'];
/** A remote subfolder cannot be listed, so there the customary names are tried. */
const CUSTOMARY_TEMPLATES = ['rag.jinja', 'tool_use.jinja'];

function additionalTemplateNames(folder: Folder): readonly string[] {
  if (folder.path === undefined) return CUSTOMARY_TEMPLATES;
  const subfolder = path.join(folder.path, TEMPLATE_FOLDER);
  if (!statIfPresent(subfolder)?.isDirectory()) return [];
  try {
    const names = fs.readdirSync(subfolder);
    return names.filter((name) => name.endsWith('.jinja') && !name.startsWith('.')).sort();
  } catch (error) {
    throw explainSystemError(error, 'read', subfolder);
  }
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
