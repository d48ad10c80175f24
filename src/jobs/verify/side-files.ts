// The config and the tokenizer: files beside the weights, or a GGUF's metadata.

import { type GgufCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import type { Model } from '../../checkpoint/model.js';
import { TOKENIZER_NAME, VOCABULARY_NAME } from '../../containers/flat/manifest.js';
import { arrayHead, metadataString } from '../../containers/gguf/values.js';
import { mapInBatches } from '../../io/batches.js';
import { type Folder, readWhole, type Source } from '../../io/source.js';
import { CONFIG_NAME } from '../../models/config.js';
import type { TokenizerFile } from '../../models/tokenizers/files.js';
import { VOCABULARIES } from '../../models/tokenizers/files.js';
import { parseJsonObject } from '../../text/json.js';
import { counted, listSome } from '../../text/phrases.js';
import { runInOwnThread } from '../../threads/once.js';
import { findProblems } from '../inspect/problems.js';
import { missingFile } from './files.js';
import { type Finding, findingOf, type Outcome, skipped } from './outcome.js';
import { type TokenizerCheck, tokenizerFindings } from './tokenizer-worker.js';

const CONFIGS = [
  CONFIG_NAME,
  'generation_config.json',
  'preprocessor_config.json',
  'processor_config.json',
  'adapter_config.json',
];
const TOKENIZER_EXTRAS = [
  'merges.txt',
  'tokenizer_config.json',
  'special_tokens_map.json',
  'added_tokens.json',
  'chat_template.json',
  'chat_template.jinja',
];
/** Below this, parsing leaves too little on the heap to be worth a thread. */
const OWN_THREAD_BYTES = 2 ** 20;

async function present(folder: Folder, names: readonly string[]): Promise<Source[]> {
  const listed = names.filter((name) => folder.names?.includes(name) ?? true);
  return (await mapInBatches(listed, (name) => folder.open(name))).filter((source) => source !== undefined);
}

const namesOf = (sources: readonly Source[]): string[] => sources.map(({ name }) => name);

export async function checkConfig(folder: Folder): Promise<Outcome> {
  const sources = await present(folder, CONFIGS);
  if (sources.length === 0) return skipped(`there is no ${CONFIG_NAME}`);
  const findings: Finding[] = [];
  for (const source of sources) {
    try {
      parseJsonObject(await readWhole(source), source.location);
    } catch (error) {
      findings.push(findingOf(error, { file: source.name }));
    }
  }
  return { detail: listSome(namesOf(sources)), findings };
}

export async function checkTokenizer(folder: Folder, model?: Model, signal?: AbortSignal): Promise<Outcome> {
  const sources = await present(folder, [...VOCABULARIES, ...TOKENIZER_EXTRAS]);
  const findings: Finding[] = [];
  const files: TokenizerFile[] = [];
  for (const source of sources) {
    const { name, location } = source;
    await readWhole(source).then(
      (bytes) => files.push({ name, location, bytes }),
      (error: unknown) => findings.push(findingOf(error, { file: name })),
    );
  }
  const task: TokenizerCheck = { files, rows: model?.config.size('vocab_size') };
  if (sources.every(({ size }) => size < OWN_THREAD_BYTES)) findings.push(...tokenizerFindings(task));
  else {
    const buffers = files.map(({ bytes }) => bytes.buffer as ArrayBuffer);
    const worker = new URL('./tokenizer-worker.js', import.meta.url);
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
export function checkGgufTokenizer(checkpoint: GgufCheckpoint, model: Model | undefined): Outcome {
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
  return { detail: `${counted(tokens ?? 0, 'token')} in the metadata`, findings: [...findings, ...otherRows] };
}

export function checkGgufMetadata(checkpoint: GgufCheckpoint): Outcome {
  const findings = findProblems(checkpoint).filter(({ code }) => code === 'name-too-long');
  return { detail: `${counted(checkpoint.metadata.size, 'key')} of metadata`, findings };
}
