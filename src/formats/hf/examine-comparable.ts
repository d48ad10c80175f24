// Puts a folder's settings and tokenizer in the forms in which `diff` compares them, whatever the other side's format.

import { type HfCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { hfModel, type Model } from '../../checkpoint/model.js';
import { MODULES_NAME, openSideFiles, openSubfolders } from '../../checkpoint/side-files.js';
import { type GgufMetadata, scalarValue } from '../../containers/gguf/values.js';
import { unlessFault, type Warning, WeightsmithError } from '../../errors.js';
import { FOLDER_RECEIPT } from '../../io/output/destination.js';
import { type Folder, readJsonRecord } from '../../io/source.js';
import { extrasOf } from '../../models/shared/architecture.js';
import { customClasses, unknownKeys, valueAt } from '../../models/shared/assumptions.js';
import { ropeParameters } from '../../models/shared/rope.js';
import { settingsToMetadata, withTokenizerKeys } from '../../models/shared/settings.js';
import { Config, textConfig } from '../../text/config.js';
import { isJsonObject } from '../../text/json.js';
import { readTokenizerFiles, VOCABULARIES } from '../../tokenizers/files.js';
import { readGgufTokenizer } from '../../tokenizers/index.js';
import type { TokenizerRequest } from '../../tokenizers/vocabulary.js';
import { withAddedHeads } from '../gguf/added-heads.js';
import { readGeneration } from '../gguf/generation.js';
import { readPooling } from '../gguf/pooling.js';
import {
  assumedValues,
  type Comparable,
  type ComparableTokenizer,
  type FlatSettings,
  flatSettings,
  type GgufForm,
  isSame,
  lacksHead,
  openPresent,
} from '../shared/examine.js';
import { isFault } from '../shared/examine-findings.js';
import { examineTokenizer } from './examine-tokenizer.js';

const WINDOW_KEY = 'attention.sliding_window';

/** RoPE's finer settings, each with transformers' default, and the key that holds it in the GGUFs of some families. */
const FINE_ROPE: readonly (readonly [key: string, usual: unknown, ggufKey?: string])[] = [
  ['attention_factor', undefined, 'rope.scaling.yarn_attn_factor'],
  ['beta_fast', 32, 'rope.scaling.yarn_beta_fast'],
  ['beta_slow', 1, 'rope.scaling.yarn_beta_slow'],
  ['mrope_interleaved', true],
  ['mscale', undefined, 'rope.scaling.yarn_log_multiplier'],
  ['mscale_all_dim', undefined, 'rope.scaling.yarn_log_multiplier'],
  ['truncate', true, 'rope.scaling.yarn_truncate'],
];

const BIAS_FLAGS = ['attention_bias', 'mlp_bias'];

/** Stands for any pre-tokenizer that llama.cpp has no name for. */
const UNNAMED = 'default';

/** The layers that see only the last tokens. `layer_types` overrules the older keys, as in transformers. */
function slidingLayers({ architecture, config }: Model): number[] {
  const { reads = [] } = architecture.text;
  const isUsed = !reads.includes('use_sliding_window') || config.flag('use_sliding_window', false);
  if (!isUsed || !config.get('sliding_window')) return [];
  const types = config.get('layer_types');
  const first = reads.includes('max_window_layers') ? config.number('max_window_layers', 0) : 0;
  const layers = Array.from({ length: config.size('num_hidden_layers', 1) }, (_, layer) => layer);
  return layers.filter((layer) => (Array.isArray(types) ? types[layer] === 'sliding_attention' : layer >= first));
}

/** For an architecture that llama.cpp runs with full attention. It is right as long as the window holds the context. */
function windowSettings(model: Model, isThroughGguf: boolean): [string, unknown][] {
  const { config } = model;
  const layers = slidingLayers(model);
  const window = config.number('sliding_window', 0);
  if (layers.length === 0 || (isThroughGguf && window >= config.size('max_position_embeddings', window))) return [];
  const isEveryLayer = layers.length === config.get('num_hidden_layers');
  return Object.entries({ [WINDOW_KEY]: window, ...(!isEveryLayer && { sliding_layers: layers }) });
}

function fineRopeSettings({ config }: Model, states: (ggufKey: string) => boolean): FlatSettings {
  if (!config.has('max_position_embeddings')) return new Map();
  const rope = ropeParameters(config);
  const isDynamic = rope.text('rope_type') === 'dynamic';
  const dynamic = isDynamic ? { type: 'dynamic', factor: rope.get('factor') } : {};
  const unstated = states('rope.scaling.attn_factor') ? [] : FINE_ROPE.filter(([, , gguf]) => !gguf || !states(gguf));
  const fine = unstated.filter(([key, usual]) => rope.get(key) !== usual).map(([key]) => [key, rope.get(key)]);
  return flatSettings({ ...dynamic, ...Object.fromEntries(fine) }, 'rope.scaling.');
}

/** A value that llama.cpp would take is given in its first spelling. */
function assumedSettings(model: Model): [string, unknown][] {
  return assumedValues(model).map(([key, spellings]) => {
    const value = valueAt(model.config, key);
    const isAssumed = value === undefined || spellings.some((each) => isSame(each, value));
    return [key, isAssumed ? spellings[0] : value];
  });
}

function settingsOf(model: Model, isThroughGguf: boolean): GgufForm {
  const { architecture, config } = model;
  const assumed = assumedSettings(model);
  const metadata = new Map(settingsToMetadata(architecture, config, extrasOf(architecture, config).metadata));
  metadata.set('general.architecture', scalarValue('string', architecture.gguf));
  const states = (key: string): boolean => metadata.has(`${architecture.gguf}.${key}`);
  const window = states(WINDOW_KEY) ? [] : windowSettings(model, isThroughGguf);
  const fineRope = fineRopeSettings(model, states);
  return { metadata, unstated: new Map([...window, ...fineRope, ...assumed]) };
}

function unknownSettings({ architecture, config }: Model): FlatSettings {
  const keys = unknownKeys(architecture, config).map((key) => key.replace(/\..*/, ''));
  const code = customClasses(architecture, config).length > 0 ? ['auto_map'] : [];
  return flatSettings(Object.fromEntries([...keys, ...code].map((key) => [key, config.get(key)])));
}

function loadingSettings(checkpoint: HfCheckpoint, model: Model): FlatSettings {
  const flags = BIAS_FLAGS.filter(
    (key) => model.architecture.text.reads?.includes(key) && model.config.get(key) === true,
  );
  const settings: FlatSettings = new Map(flags.map((key) => [key, true]));
  return lacksHead(checkpoint, model) ? settings.set('tie_word_embeddings', false) : settings;
}

function tokenizerRequest(checkpoint: HfCheckpoint, model: Model | undefined): Omit<TokenizerRequest, 'stops'> {
  const written = checkpoint.config instanceof Config ? checkpoint.config : new Config({}, locationOf(checkpoint));
  const config = model?.config ?? textConfig(written);
  return { rows: config.size('vocab_size'), config: config.values, ...model?.architecture.tokenizer };
}

async function tokenizerMetadata(
  folder: Folder,
  request: TokenizerRequest,
  warn: (warning: Warning) => void,
  signal: AbortSignal | undefined,
): Promise<GgufMetadata> {
  try {
    return (await readGgufTokenizer(folder, request, signal)).metadata;
  } catch (error) {
    if (!(error instanceof WeightsmithError && error.code === 'unknown-pre-tokenizer')) throw error;
    const message = `The pre-tokenizer of ${folder.location} is compared only with another folder's, since llama.cpp has no name for it.`;
    warn({ code: 'not-compared', message });
    const { metadata } = await readGgufTokenizer(folder, { ...request, preTokenizer: UNNAMED }, signal);
    metadata.delete('tokenizer.ggml.pre');
    return metadata;
  }
}

async function wasMadeFromGguf(folder: Folder): Promise<boolean> {
  const [file] = await openPresent(folder, [FOLDER_RECEIPT]);
  // A damaged receipt is for `verify` to report.
  const receipt =
    file &&
    (await readJsonRecord(file).catch((error: unknown) => (isFault(error) ? undefined : Promise.reject(error))));
  const source = receipt?.source;
  const files = isJsonObject(source) && Array.isArray(source.files) ? source.files : [];
  return files.some((file) => isJsonObject(file) && /\.gguf$/i.test(String(file.name)));
}

export async function comparableFolder(checkpoint: HfCheckpoint, model: Model | undefined): Promise<Comparable> {
  const { folder, config } = checkpoint;
  const [isOfGguf = false, generation, pooling] =
    config instanceof Config
      ? await Promise.all([wasMadeFromGguf(folder), readGeneration(folder, config.values), readPooling(checkpoint)])
      : [];

  async function readTokenizer(signal: AbortSignal | undefined): Promise<ComparableTokenizer> {
    const files = await readTokenizerFiles(folder);
    return {
      files,
      steps: () => examineTokenizer('steps', { files }, signal),
      async metadata(warn) {
        const request = { ...tokenizerRequest(checkpoint, model), stops: generation?.stops };
        const metadata = await tokenizerMetadata(folder, request, warn, signal);
        return model ? withTokenizerKeys(model.architecture, model.config, metadata) : metadata;
      },
    };
  }

  return {
    isOfGguf,
    settings: (isThroughGguf) => model && settingsOf(model, isThroughGguf),
    sampling: {
      metadata: generation?.metadata ?? new Map(),
      unstated: flatSettings(generation?.lost ?? {}, 'generation.'),
    },
    sideFiles: {
      pooling: flatSettings({
        ...Object.fromEntries(pooling?.metadata.map(([key, , value]) => [key, value]) ?? []),
        [MODULES_NAME]: pooling?.warnings[0]?.message,
      }),
      open: async () => [...(await openSideFiles(checkpoint)), ...(await openSubfolders(checkpoint)).sources],
    },
    withAddedHeads: async (reranks) => (await withAddedHeads(checkpoint, { reranks })).checkpoint,
    unknownSettings: () => (model ? unknownSettings(model) : new Map()),
    loadingSettings: () => (model ? loadingSettings(checkpoint, model) : new Map()),
    constants: () => unlessFault(() => model && extrasOf(model.architecture, model.config))?.constants ?? [],
    dropped: () => unlessFault(() => hfModel(checkpoint))?.dropped ?? [],
    hasTokenizer: async () => (await Promise.all(VOCABULARIES.map((name) => folder.open(name)))).some(Boolean),
    readTokenizer,
  };
}
