// What a GGUF tells `inspect`, `verify` and `diff`. All of it is in the metadata.

import { type GgufCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { allShards } from '../../checkpoint/choose-files.js';
import { metadataKeyOf } from '../../checkpoint/metadata-weights.js';
import { ggufModel, type Model, partialGgufModel } from '../../checkpoint/model.js';
import { readGguf } from '../../containers/gguf/read.js';
import { arrayHead, briefValue, jsonValue, MAX_NAME_BYTES, metadataString } from '../../containers/gguf/values.js';
import { counted, describeTensors, listSome } from '../../text/phrases.js';
import {
  assumedValues,
  type Comparable,
  type Examiner,
  type FlatSettings,
  type MatchedTensors,
  type SideDataOutcomes,
  type Subject,
} from '../shared/examine.js';
import {
  type ChatTemplate,
  doesNotOpen,
  type Finding,
  noTensorMap,
  type Outcome,
  skipped,
  strayIds,
  templateFindings,
} from '../shared/examine-findings.js';
import { checkAdapter, isGgufAdapter } from './adapter.js';
import { lacksF32 } from './runnable.js';

const TOKEN_ID_KEY = /^tokenizer\.ggml\.(\w+_token_id|suppress_tokens)$/;

const architectureName = ({ metadata }: GgufCheckpoint): string | undefined =>
  metadataString(metadata, 'general.architecture');

function tokenListLength({ metadata }: GgufCheckpoint, key: string): number | undefined {
  const value = metadata.get(`tokenizer.ggml.${key}`);
  return value?.type === 'array' ? arrayHead(value.bytes).length : undefined;
}

function longNames({ weights }: GgufCheckpoint): Finding[] {
  const tooLong = [...weights.keys()].filter((name) => Buffer.byteLength(name) > MAX_NAME_BYTES);
  if (tooLong.length === 0) return [];
  const message = `llama.cpp loads no name above ${MAX_NAME_BYTES} bytes: ${listSome(tooLong)}.`;
  return [{ code: 'name-too-long', message }];
}

function vocabularyMismatch(checkpoint: GgufCheckpoint): Finding[] {
  const count = tokenListLength(checkpoint, 'tokens');
  const rows = checkpoint.weights.get('token_embd.weight')?.shape[0];
  if (count === undefined || rows === undefined || count === rows) return [];
  return [{ code: 'vocabulary-size', message: `There are ${count} tokens, but token_embd.weight has ${rows} rows.` }];
}

function matchTensors(checkpoint: GgufCheckpoint): MatchedTensors | string {
  const type = metadataString(checkpoint.metadata, 'general.type') ?? 'model';
  if (type !== 'model') return `this GGUF is of the type "${type}", not a model`;
  let amiss: Omit<MatchedTensors, 'model'> = { missing: [], unexpected: [] };
  const model = ggufModel(checkpoint, (missing, unexpected) => {
    amiss = { missing, unexpected };
  });
  return model ? { model, ...amiss } : noTensorMap(architectureName(checkpoint));
}

function typeFindings(checkpoint: GgufCheckpoint): Finding[] {
  const narrow = [...checkpoint.weights.values()].filter(lacksF32);
  const [first] = narrow;
  if (!first) return [];
  const found = `${locationOf(checkpoint)} makes llama.cpp abort, which runs ${describeTensors(narrow)} only as F32`;
  const message = `${found}. \`weightsmith convert\` widens them.`;
  return [{ code: 'needs-f32', message, file: first.source.name, tensor: first.name }];
}

function chatTemplates(checkpoint: GgufCheckpoint): ChatTemplate[] {
  return [...checkpoint.metadata.keys()].flatMap((key) => {
    const text = /^tokenizer\.chat_template(\.|$)/.test(key) && metadataString(checkpoint.metadata, key);
    return text ? [{ text, place: `${key} of ${locationOf(checkpoint)}` }] : [];
  });
}

/** With a `model`, the architecture is one of which llama.cpp's demands are known. */
async function checkTokenizer(checkpoint: GgufCheckpoint, model: Model | undefined): Promise<Outcome> {
  const { metadata } = checkpoint;
  const lengthOf = (key: string): number | undefined => tokenListLength(checkpoint, key);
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
  const otherRows = model ? vocabularyMismatch(checkpoint) : [];
  const ids = [...metadata].flatMap(([key, value]) =>
    tokens !== undefined && TOKEN_ID_KEY.test(key)
      ? strayIds(locationOf(checkpoint), key, jsonValue(value), tokens)
      : [],
  );
  const templates = await templateFindings(chatTemplates(checkpoint));
  const detail = `${counted(tokens ?? 0, 'token')} in the metadata`;
  return { detail, findings: [...findings, ...otherRows, ...ids, ...templates] };
}

async function checkSideData({ checkpoint, model }: Subject<GgufCheckpoint>): Promise<SideDataOutcomes> {
  if (!checkpoint) return { config: doesNotOpen, tokenizer: doesNotOpen };
  return {
    config: { detail: `${counted(checkpoint.metadata.size, 'key')} of metadata`, findings: longNames(checkpoint) },
    tokenizer: await checkTokenizer(checkpoint, model),
  };
}

async function comparable({ metadata }: GgufCheckpoint, model: Model | undefined): Promise<Comparable> {
  const builtIn = (): FlatSettings => new Map(model && assumedValues(model).map(([key, [value]]) => [key, value]));
  const tokenizer = new Map([...metadata].filter(([key]) => key.startsWith('tokenizer.')));
  // These are compared as the weights that they stand for.
  const ofWeights = new Set(model?.matches.map(({ rule }) => metadataKeyOf(rule)));
  const settings = new Map([...metadata].filter(([key]) => !ofWeights.has(key)));
  return {
    isOfGguf: true,
    settings: () => ({ metadata: settings, unstated: builtIn() }),
    sampling: { metadata, unstated: new Map() },
    unknownSettings: () => new Map(),
    loadingSettings: () => new Map(),
    constants: () => [],
    dropped: () => [],
    hasTokenizer: async () => metadata.has('tokenizer.ggml.tokens'),
    readTokenizer: async () => ({ metadata: async () => tokenizer }),
  };
}

export const ggufExaminer: Examiner<GgufCheckpoint> = {
  describe: (checkpoint) => ({
    architecture: architectureName(checkpoint),
    metadata: Object.fromEntries([...checkpoint.metadata].map(([key, value]) => [key, briefValue(value)])),
    problems: [...longNames(checkpoint), ...vocabularyMismatch(checkpoint)],
  }),
  matchTensors,
  checkOwnLayout: (checkpoint) => (isGgufAdapter(checkpoint) ? checkAdapter(checkpoint) : undefined),
  typeFindings,
  checkSideData,
  claimsFile: (name) => /\.gguf$/i.test(name),
  expectedFiles: async (_folder, chosen) => ({ names: allShards(chosen[0] ?? '') ?? chosen }),
  headerReaders: { gguf: readGguf },
  partialModel: (checkpoint) => (isGgufAdapter(checkpoint) ? undefined : partialGgufModel(checkpoint)),
  comparable,
};
