// The config and the tokenizer: files beside the weights, or a GGUF's metadata.

import { join, posix } from 'node:path';
import { type GgufCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import type { Model } from '../../checkpoint/model.js';
import { MODULES_NAME } from '../../checkpoint/side-files.js';
import { TOKENIZER_NAME, VOCABULARY_NAME } from '../../containers/flat/manifest.js';
import { arrayHead, metadataString } from '../../containers/gguf/values.js';
import { WeightsmithError } from '../../errors.js';
import { mapInBatches } from '../../io/batches.js';
import { statIfPresent } from '../../io/local.js';
import { staysInFolder } from '../../io/relative-name.js';
import { type Folder, readWhole, type Source } from '../../io/source.js';
import { CONFIG_NAME } from '../../text/config.js';
import { decodeText } from '../../text/decode.js';
import { isJsonObject, type JsonObject, parseJsonObject } from '../../text/json.js';
import { counted, listSome } from '../../text/phrases.js';
import { runInOwnThread } from '../../threads/once.js';
import { TEMPLATE_FOLDER, type TokenizerFile, VOCABULARIES } from '../../tokenizers/files.js';
import { type Finding, findingOf, missingFile, type Outcome, skipped } from '../shared/examine.js';
import { OWN_THREAD_BYTES, parsedOrText } from '../shared/examine-settings.js';
import {
  configIdFindings,
  folderTemplates,
  ggufIdFindings,
  ggufTemplates,
  templateFindings,
} from '../shared/examine-tokens.js';
import { findProblems } from './examine.js';
import { type TokenizerCheck, tokenizerFindings } from './examine-worker.js';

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

async function present(folder: Folder, names: readonly string[]): Promise<Source[]> {
  const listed = names.filter((name) => name.includes('/') || (folder.names?.includes(name) ?? true));
  return (await mapInBatches(listed, (name) => folder.open(name))).filter((source) => source !== undefined);
}

const namesOf = (sources: readonly Source[]): string[] => sources.map(({ name }) => name);

/** Without a table, the config's own count is all that is known. */
function tokenCount(model: Model | undefined, config: JsonObject | undefined): number | undefined {
  if (model) return model.config.size('vocab_size');
  const stated = (isJsonObject(config?.text_config) ? config.text_config : config)?.vocab_size;
  return typeof stated === 'number' ? stated : undefined;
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
  const sources = await present(folder, [...CONFIGS, MODULES_NAME]);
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
  return { detail: listSome(namesOf(sources)), findings };
}

async function namedTemplates(folder: Folder): Promise<string[]> {
  if (folder.path !== undefined && !statIfPresent(join(folder.path, TEMPLATE_FOLDER))) return [];
  const nested = (await folder.nestedNames?.()) ?? [];
  return nested.filter((name) => name.startsWith(`${TEMPLATE_FOLDER}/`) && name.endsWith('.jinja'));
}

export async function checkTokenizer(folder: Folder, model?: Model, signal?: AbortSignal): Promise<Outcome> {
  const sources = await present(folder, [...VOCABULARIES, ...TOKENIZER_EXTRAS, ...(await namedTemplates(folder))]);
  const findings: Finding[] = [];
  const files: TokenizerFile[] = [];
  for (const source of sources) {
    const { name, location } = source;
    await readWhole(source).then(
      (bytes) => files.push({ name, location, bytes }),
      (error: unknown) => findings.push(findingOf(error, { file: name })),
    );
  }
  findings.push(...(await templateFindings(folderTemplates(files))));
  const task: TokenizerCheck = { files, rows: model?.config.size('vocab_size') };
  if (sources.every(({ size }) => size < OWN_THREAD_BYTES)) findings.push(...tokenizerFindings(task));
  else {
    const buffers = files.map(({ bytes }) => bytes.buffer as ArrayBuffer);
    const worker = new URL('./examine-worker.js', import.meta.url);
    findings.push(...(await runInOwnThread<TokenizerCheck, Finding[]>(worker, task, buffers, signal)));
  }

  const names = namesOf(sources);
  const vocabularies = names.filter((name) => VOCABULARIES.includes(name));
  if (model && vocabularies.join() === 'vocab.json' && !names.includes('merges.txt')) {
    findings.push(missingFile(folder, 'merges.txt'));
  }
  if (vocabularies.length === 0) return { ...skipped('there is no vocabulary in a known file'), findings };
  return { detail: listSome(names), findings };
}

export async function checkPackTokenizer(folder: Folder): Promise<Outcome> {
  const found = namesOf(await present(folder, [TOKENIZER_NAME, VOCABULARY_NAME]));
  return skipped(found.length === 0 ? 'the pack has none' : `only a receipt's hashes cover ${listSome(found)}`);
}

/** With a `model`, the architecture is one of which llama.cpp's demands are known. */
export async function checkGgufTokenizer(checkpoint: GgufCheckpoint, model: Model | undefined): Promise<Outcome> {
  const { metadata } = checkpoint;
  const lengthOf = (key: string): number | undefined => {
    const value = metadata.get(`tokenizer.ggml.${key}`);
    return value?.type === 'array' ? arrayHead(value.bytes).length : undefined;
  };
  const kind = metadataString(metadata, 'tokenizer.ggml.model');
  const tokens = lengthOf('tokens');
  const needsTokens = model !== undefined && kind !== 'none' && kind !== 'no_vocab';
  if (tokens === undefined && !needsTokens) return skipped('the metadata has no tokens');

  const faults: string[] = [];
  if (needsTokens && kind === undefined) faults.push('has no tokenizer.ggml.model');
  if (tokens === undefined) faults.push('has no tokenizer.ggml.tokens');
  if (model && kind === 'gpt2' && lengthOf('merges') === undefined) faults.push('has no tokenizer.ggml.merges');
  for (const key of ['scores', 'token_type']) {
    const length = lengthOf(key) ?? Infinity;
    if (length < (tokens ?? 0)) faults.push(`has ${tokens} tokens, but only ${length} in tokenizer.ggml.${key}`);
  }
  const findings = faults.map((fault) => ({
    code: 'bad-tokenizer',
    message: `${locationOf(checkpoint)} ${fault}. Download or convert it again.`,
  }));
  const otherRows = model ? findProblems(checkpoint).filter(({ code }) => code === 'vocabulary-size') : [];
  const ids = tokens === undefined ? [] : ggufIdFindings(checkpoint, tokens);
  const templates = await templateFindings(ggufTemplates(checkpoint));
  return {
    detail: `${counted(tokens ?? 0, 'token')} in the metadata`,
    findings: [...findings, ...otherRows, ...ids, ...templates],
  };
}

export function checkGgufMetadata(checkpoint: GgufCheckpoint): Outcome {
  const findings = findProblems(checkpoint).filter(({ code }) => code === 'name-too-long');
  return { detail: `${counted(checkpoint.metadata.size, 'key')} of metadata`, findings };
}
