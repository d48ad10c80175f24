// Verifies the files beside a folder's weights: its configs and its tokenizer.

import { join, posix } from 'node:path';
import type { Model } from '../../checkpoint/model.js';
import { MODULES_NAME } from '../../checkpoint/side-files.js';
import { unlessFault, WeightsmithError } from '../../errors.js';
import { statIfPresent } from '../../io/local.js';
import { type Folder, readWhole, type Source, staysInFolder } from '../../io/source.js';
import { CONFIG_NAME } from '../../text/config.js';
import { decodeText } from '../../text/decode.js';
import { isJsonObject, type JsonObject, parseJsonObject } from '../../text/json.js';
import { listSome } from '../../text/phrases.js';
import { TEMPLATE_FOLDER, type TokenizerFile, VOCABULARIES } from '../../tokenizers/files.js';
import { openPresent, parsedOrText } from '../shared/examine.js';
import {
  type ChatTemplate,
  type Finding,
  findingOf,
  missingFile,
  type Outcome,
  skipped,
  strayIds,
  templateFindings,
} from '../shared/examine-findings.js';
import { examineTokenizer } from './examine-tokenizer.js';

const WITH_TOKEN_IDS = [CONFIG_NAME, 'generation_config.json'];
const CONFIGS = [...WITH_TOKEN_IDS, 'preprocessor_config.json', 'processor_config.json', 'adapter_config.json'];
const TOKENIZER_EXTRAS = [
  'merges.txt',
  'tokenizer_config.json',
  'special_tokens_map.json',
  'added_tokens.json',
  'chat_template.json',
  'chat_template.jinja',
];

/** An image's token is replaced before the embedding, so it needs no row. */
const TOKEN_ID_KEY = /^((forced_)?(bos|eos)|pad|sep|cls|unk|mask)_token_id$|^(begin_)?suppress_tokens$/;

/** Without a tensor map, the config's own count is all that is known. */
function tokenCount(model: Model | undefined, config: JsonObject | undefined): number | undefined {
  if (model) return model.config.size('vocab_size');
  const stated = (isJsonObject(config?.text_config) ? config.text_config : config)?.vocab_size;
  return typeof stated === 'number' ? stated : undefined;
}

/** For config.json and generation_config.json. */
function configIdFindings(values: JsonObject, location: string, tokens: number): Finding[] {
  return Object.entries(values).flatMap(([key, value]) => {
    if (key === 'text_config' && value) return configIdFindings(value as JsonObject, location, tokens);
    return TOKEN_ID_KEY.test(key) ? strayIds(location, key, value, tokens) : [];
  });
}

/** sentence-transformers loads each step from a folder, but for one that has no settings. */
async function absentModules(folder: Folder, source: Source): Promise<Finding[]> {
  const modules = parsedOrText(decodeText(await readWhole(source)));
  if (!Array.isArray(modules) || !modules.every(isJsonObject)) {
    throw new WeightsmithError('bad-config', `${source.location} is not a list of modules. Download it again.`);
  }
  const paths = modules
    .filter(({ type }) => !String(type).endsWith('Normalize'))
    .map(({ path }) => posix.join(String(path ?? ''), '.'))
    .filter(staysInFolder);
  const findings: Finding[] = [];
  for (const path of paths) {
    if (await folder.open(`${path}/${CONFIG_NAME}`)) continue;
    if ((await folder.nestedNames?.())?.some((name) => name.startsWith(`${path}/`))) continue;
    const message = `${source.location} names the folder ${path}, which is absent or empty. Copy it from the original model.`;
    findings.push({ code: 'missing-file', message, file: path });
  }
  return findings;
}

export async function checkConfig(folder: Folder, model: Model | undefined): Promise<Outcome> {
  const sources = await openPresent(folder, [...CONFIGS, MODULES_NAME]);
  if (sources.length === 0) return skipped(`there is no ${CONFIG_NAME}`);
  let tokens: number | undefined;
  async function findingsIn(source: Source): Promise<Finding[]> {
    if (source.name === MODULES_NAME) return absentModules(folder, source);
    const values = parseJsonObject(await readWhole(source), source.location);
    if (source.name === CONFIG_NAME) tokens = tokenCount(model, values);
    if (tokens === undefined || !WITH_TOKEN_IDS.includes(source.name)) return [];
    return configIdFindings(values, source.location, tokens).map((finding) => ({ ...finding, file: source.name }));
  }
  const findings: Finding[] = [];
  for (const source of sources) {
    findings.push(...(await findingsIn(source).catch((error: unknown) => [findingOf(error, { file: source.name })])));
  }
  return { detail: listSome(sources.map(({ name }) => name)), findings };
}

async function namedTemplates(folder: Folder): Promise<string[]> {
  if (folder.path !== undefined && !statIfPresent(join(folder.path, TEMPLATE_FOLDER))) return [];
  const nested = (await folder.nestedNames?.()) ?? [];
  return nested.filter((name) => name.startsWith(`${TEMPLATE_FOLDER}/`) && name.endsWith('.jinja'));
}

/** A config has one template, a list of named ones, or an object of them. Bad JSON is another check's finding. */
function templatesIn({ name, location, bytes }: TokenizerFile): ChatTemplate[] {
  if (name.endsWith('.jinja')) return [{ text: decodeText(bytes), place: location, file: name }];
  if (name !== 'tokenizer_config.json' && name !== 'chat_template.json') return [];
  const stated = unlessFault(() => parseJsonObject(bytes, location))?.chat_template;
  const entries = typeof stated === 'object' ? Object.values(stated ?? {}) : [stated];
  return entries.flatMap((entry) => {
    const text = isJsonObject(entry) ? entry.template : entry;
    return typeof text === 'string' ? [{ text, place: `The chat_template of ${location}`, file: name }] : [];
  });
}

export async function checkTokenizer(folder: Folder, model?: Model, signal?: AbortSignal): Promise<Outcome> {
  const sources = await openPresent(folder, [...VOCABULARIES, ...TOKENIZER_EXTRAS, ...(await namedTemplates(folder))]);
  const findings: Finding[] = [];
  const files: TokenizerFile[] = [];
  for (const source of sources) {
    const { name, location } = source;
    await readWhole(source).then(
      (bytes) => files.push({ name, location, bytes }),
      (error: unknown) => findings.push(findingOf(error, { file: name })),
    );
  }
  findings.push(...(await templateFindings(files.flatMap(templatesIn))));
  const input = { files: new Map(files.map((file) => [file.name, file])), rows: model?.config.size('vocab_size') };
  findings.push(...(await examineTokenizer('findings', input, signal)));

  const names = sources.map(({ name }) => name);
  const vocabularies = names.filter((name) => VOCABULARIES.includes(name));
  if (model && vocabularies.join() === 'vocab.json' && !names.includes('merges.txt')) {
    findings.push(missingFile(folder, 'merges.txt'));
  }
  if (vocabularies.length === 0) return { ...skipped('there is no vocabulary in a known file'), findings };
  return { detail: listSome(names), findings };
}
