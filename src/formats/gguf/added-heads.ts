// The weights that a GGUF has after the model's own, and that a folder keeps elsewhere: dense layers in
// sentence-transformers' subfolders, and a reranker's head among the rows of its tokens.

import { type HfCheckpoint, locationOf, type WeightFile } from '../../checkpoint/checkpoint.js';
import { architectureOfCheckpoint } from '../../checkpoint/model.js';
import { MODULES_NAME } from '../../checkpoint/side-files.js';
import { findHead, findMappedWeight } from '../../checkpoint/tying.js';
import { plainValue } from '../../containers/gguf/values.js';
import { readSafetensors } from '../../containers/safetensors.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { type Folder, readRange } from '../../io/source.js';
import { ARCHITECTURES } from '../../models/index.js';
import type { Answering, Architecture } from '../../models/shared/architecture.js';
import { DENSE_MODULES, DENSE_WIDTHS } from '../../models/shared/dense-layers.js';
import { classifierConfig } from '../../models/shared/encoder.js';
import { completeSettings } from '../../models/shared/settings.js';
import { extentsWithin } from '../../tensor/values.js';
import { valuesOfWeight, type Weight } from '../../tensor/weight.js';
import { CONFIG_NAME, Config } from '../../text/config.js';
import { decodeText } from '../../text/decode.js';
import { readGgufTokenizer } from '../../tokenizers/index.js';
import { CARD_NAME } from '../shared/card.js';
import { openPresent } from '../shared/examine.js';
import { type Module, openInModule, readModuleConfig, readModules, SCORING_MODULE } from './pooling.js';

interface WithHeads {
  readonly checkpoint: HfCheckpoint;
  readonly warnings: readonly Warning[];
}

/** A checkpoint whose config is sound and whose family is known. */
interface Known {
  readonly checkpoint: HfCheckpoint;
  readonly config: Config;
  readonly architecture: Architecture;
  readonly modules: readonly Module[];
}

// Dense layers.

export const DENSE_WEIGHT = 'linear.weight';

function incomplete(folder: Folder, { path }: Module, lacked: string): WeightsmithError {
  const found = `${folder.location} lacks ${lacked} of the dense layer ${path}, which ${MODULES_NAME} names.`;
  return new WeightsmithError('missing-tensor', `${found} Download the model with its subfolders.`);
}

/** Without these keys, sentence-transformers adds a bias and takes the tanh. */
function isPlainProduct(config: Config): boolean {
  const isIdentity = config.text('activation_function', 'Tanh').endsWith('Identity');
  const readsPooled = config.text('module_input_name', 'sentence_embedding') === 'sentence_embedding';
  return isIdentity && readsPooled && !config.flag('bias', true) && !config.flag('use_residual', false);
}

async function readDenseFile(folder: Folder, module: Module): Promise<WeightFile> {
  const source = await openInModule(folder, module, 'model.safetensors');
  if (source) return { source, ...(await readSafetensors(source)) };
  const pickled = await openInModule(folder, module, 'pytorch_model.bin');
  if (!pickled) throw incomplete(folder, module, 'the weights');
  const { readTorch } = await import('../../containers/torch/read.js');
  return { source: pickled, ...(await readTorch(pickled)) };
}

/** Undefined unless llama.cpp can apply all of them. */
async function withDenseLayers({ checkpoint, config, architecture, modules }: Known): Promise<WithHeads | undefined> {
  const { folder } = checkpoint;
  const layers = modules.filter(({ kind }) => kind === 'Dense');
  const first = modules.findIndex(({ kind }) => kind === 'Pooling') + 1;
  const followPooling = first > 0 && layers.every((layer, place) => modules[first + place] === layer);
  if (layers.length === 0 || layers.length > DENSE_MODULES.length || !followPooling) return undefined;

  const widths: number[] = [];
  for (const layer of layers) {
    const settings = await readModuleConfig(folder, layer);
    if (!settings) throw incomplete(folder, layer, `the ${CONFIG_NAME}`);
    if (!isPlainProduct(settings)) return undefined;
    widths.push(settings.size('out_features'));
  }
  if (widths.length > 1 && widths.at(-1) !== completeSettings(architecture, config).size('hidden_size'))
    return undefined;

  const weights = new Map(checkpoint.weights);
  const files = [...checkpoint.files];
  for (const [place, layer] of layers.entries()) {
    const file = await readDenseFile(folder, layer);
    const stored = file.tensors.find(({ name }) => name === DENSE_WEIGHT);
    if (!stored) throw incomplete(folder, layer, DENSE_WEIGHT);
    const name = `${DENSE_MODULES[place]}.weight`;
    weights.set(name, { ...stored, name, source: file.source });
    files.push(file);
  }
  const whole = { ...checkpoint, files, weights, config: config.with({ [DENSE_WIDTHS]: widths }) };
  return { checkpoint: whole, warnings: [] };
}

// Language models that rerank by answering.

interface HeadRequest {
  /** The model's name, as the GGUF will have it. */
  readonly name?: string;
  /** Set where it is settled whether the model is a reranker. */
  readonly reranks?: boolean;
  readonly preTokenizer?: string;
  readonly signal?: AbortSignal;
}

/** A card's title comes soon after its front matter. */
const CARD_START_BYTES = 2 ** 16;

async function headingsOfCard(folder: Folder): Promise<string[]> {
  try {
    const [card] = await openPresent(folder, [CARD_NAME]);
    const text = card ? decodeText(await readRange(card, 0, Math.min(card.size, CARD_START_BYTES))) : '';
    return [...text.matchAll(/^# +(.*)/gm)].map(([, heading = '']) => heading);
  } catch (error) {
    // The reader of the front matter warns of it.
    if (error instanceof WeightsmithError && error.code === 'access-denied') return [];
    throw error;
  }
}

/** Its config and tensors are those of any language model, so this gives what else tells that it is a reranker. */
async function signOfReranker(known: Known, { name }: Answering, modelName = ''): Promise<string | undefined> {
  const { checkpoint, config, modules } = known;
  if (modules.some(({ kind }) => kind === SCORING_MODULE)) return MODULES_NAME;
  if (modules.some(({ kind }) => kind === 'Pooling')) return undefined;
  if (name.test(modelName)) return 'its name';
  if (name.test(String(config.get('_name_or_path')))) return `_name_or_path in ${CONFIG_NAME}`;
  const isTitled = (await headingsOfCard(checkpoint.folder)).some((heading) => heading.search(name) === 0);
  return isTitled ? `the title of ${CARD_NAME}` : undefined;
}

async function statedAnswers({ checkpoint, modules }: Known, rows: number): Promise<number[] | undefined> {
  const module = modules.find(({ kind }) => kind === SCORING_MODULE);
  const config = module && (await readModuleConfig(checkpoint.folder, module));
  if (!config) return undefined;
  const keys = config.has('false_token_id') ? ['true_token_id', 'false_token_id'] : ['true_token_id'];
  return keys.map((key) => {
    const id = config.number(key);
    if (Number.isInteger(id) && id < rows) return id;
    throw config.fault(key, `the id of one of the ${rows} tokens`);
  });
}

async function answersByText(known: Known, texts: readonly string[], rows: number, request: HeadRequest) {
  const { checkpoint, config, architecture } = known;
  const wanted = { rows, config: config.values, preTokenizer: request.preTokenizer, ...architecture.tokenizer };
  const { metadata } = await readGgufTokenizer(checkpoint.folder, wanted, request.signal);
  const stored = metadata.get('tokenizer.ggml.tokens');
  const tokens = stored && plainValue(stored);
  return texts.map((text) => {
    const id = Array.isArray(tokens) ? tokens.indexOf(text) : -1;
    if (id >= 0) return id;
    const found = `${locationOf(checkpoint)} is a reranker, but its tokenizer has no token "${text}" to answer with.`;
    throw new WeightsmithError('bad-tokenizer', `${found} Copy in the model's own tokenizer.`);
  });
}

function someRows(matrix: Weight, name: string, ids: readonly number[]): Weight {
  const { dtype, source, offset, shape } = matrix;
  const [rows = 1, width = 1] = shape;
  const extents = ids.flatMap((id) => extentsWithin(valuesOfWeight(matrix), id * width, width));
  const bytes = Math.ceil((matrix.bytes / rows) * ids.length);
  return { name, dtype, shape: [ids.length, width], source, offset, bytes, extents };
}

/** The same model as a classifier. Undefined if it is no reranker. */
async function withAnswerRows(known: Known, request: HeadRequest): Promise<WithHeads | undefined> {
  const { checkpoint, config, architecture } = known;
  const reranker = ARCHITECTURES.find(({ answering, gguf }) => answering && gguf === architecture.gguf);
  if (!reranker?.answering || reranker === architecture || request.reranks === false) return undefined;
  const sign = await signOfReranker(known, reranker.answering, request.name);
  const matrix =
    findHead(architecture, checkpoint.weights) ??
    findMappedWeight(architecture, checkpoint.weights, architecture.text.embedding);
  if (!matrix || !(sign || request.reranks)) return undefined;

  const { answers, stem, head } = reranker.answering;
  const [rows = 0] = matrix.shape;
  const ids = (await statedAnswers(known, rows)) ?? (await answersByText(known, answers, rows, request));
  const classifier = {
    ...checkpoint,
    weights: new Map(checkpoint.weights).set(head, someRows(matrix, head, ids)),
    config: config.with(classifierConfig(stem, answers.slice(0, ids.length))),
  };
  const found = `By ${sign}, this is a ${reranker.label}`;
  const message = `${found}, so the GGUF scores texts with the rows of tokens ${ids.join(' and ')} of ${matrix.name}.`;
  return { checkpoint: classifier, warnings: sign ? [{ code: 'reranker', message }] : [] };
}

/** The checkpoint with all the weights that its GGUF has. No value is read. */
export async function withAddedHeads(checkpoint: HfCheckpoint, request: HeadRequest): Promise<WithHeads> {
  const unchanged = { checkpoint, warnings: [] };
  const { config, folder } = checkpoint;
  const architecture = architectureOfCheckpoint(checkpoint);
  if (!architecture || !(config instanceof Config)) return unchanged;
  const known = { checkpoint, config, architecture, modules: (await readModules(folder)) ?? [] };
  const added = architecture.hasDenseLayers ? await withDenseLayers(known) : await withAnswerRows(known, request);
  return added ?? unchanged;
}
