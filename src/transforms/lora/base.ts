// What a merge needs of its base: its tensor map, the weights that have a row for each token, and changes to its
// weights and its config.
import { type Checkpoint, type GgufCheckpoint, type HfCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { architectureOfCheckpoint, ggufModel, hfModel, type Model } from '../../checkpoint/model.js';
import { trainingFault } from '../../checkpoint/training-state.js';
import { findHead, findMappedWeight } from '../../checkpoint/tying.js';
import { refuseUndecodable } from '../../checkpoint/undecoded.js';
import { WeightsmithError } from '../../errors.js';
import type { Architecture } from '../../models/shared/architecture.js';
import type { Weight } from '../../tensor/weight.js';
import { Config, textConfig } from '../../text/config.js';
import { parseJsonObject } from '../../text/json.js';
import { formatDocument, parseDocument, sectionOf } from '../../text/json-document.js';
import { badTensor } from './adapter.js';

export interface Vocabulary {
  /** The hf names, by which any adapter finds them. */
  readonly names: { readonly embedding: string; readonly head: string };
  readonly embedding: Weight | undefined;
  /** The head's name in the base, whether or not it is stored. */
  readonly storedHead: string;
  readonly weightNames: readonly string[];
  readonly isTied: boolean;
}

const USUAL_HEAD = 'lm_head.weight';
const USUAL_EMBEDDING = /(^|\.)(embed_tokens|wte|word_embeddings|tok_embeddings)\.weight$/;
const LANGUAGE_MODEL = /(ForCausalLM|LMHeadModel)"/;

function rowWeightNames(base: Checkpoint, embedding: Weight | undefined, head: string): string[] {
  return [embedding?.name ?? '', head, head.replace(/weight$/, 'bias')].filter((name) => base.weights.has(name));
}

function namesIn({ text }: Architecture): Vocabulary['names'] {
  return { embedding: text.embedding, head: text.head?.name ?? USUAL_HEAD };
}

function ggufVocabulary(base: GgufCheckpoint): Vocabulary | undefined {
  const architecture = ggufModel(base)?.architecture;
  if (!architecture) return undefined;
  const [embedding, storedHead] = [base.weights.get('token_embd.weight'), 'output.weight'];
  const weightNames = rowWeightNames(base, embedding, storedHead);
  return { names: namesIn(architecture), embedding, storedHead, weightNames, isTied: !base.weights.has(storedHead) };
}

function hfVocabulary(base: HfCheckpoint): Vocabulary | undefined {
  const architecture = architectureOfCheckpoint(base);
  if (!(base.config instanceof Config)) return undefined;
  const weights = [...base.weights.values()];
  const embedding = architecture
    ? findMappedWeight(architecture, base.weights, architecture.text.embedding)
    : weights.find(({ name }) => USUAL_EMBEDDING.test(name));
  const classes = JSON.stringify(base.config.get('architectures') ?? []);
  const names = architecture
    ? namesIn(architecture)
    : embedding && LANGUAGE_MODEL.test(classes) && { embedding: embedding.name, head: USUAL_HEAD };
  if (!names) return undefined;

  const stored = architecture ? findHead(architecture, base.weights) : base.weights.get(names.head);
  const prefix = embedding?.name.startsWith('language_model.') ? 'language_model.' : '';
  const isTiedByDefault = architecture?.text.head?.isTiedByDefault ?? false;
  const isDeclared = textConfig(base.config).flag('tie_word_embeddings', isTiedByDefault);
  // A head under a name of its own, such as embed_out, is not a missing one.
  const hasOtherHead = weights.some(
    ({ shape, name }) => name !== embedding?.name && shape.join() === embedding?.shape.join(),
  );
  const isTied = isDeclared || (!stored && (architecture !== undefined || !hasOtherHead));
  const storedHead = stored?.name ?? prefix + names.head;
  return { names, embedding, storedHead, weightNames: rowWeightNames(base, embedding, storedHead), isTied };
}

function checkHfBase(base: HfCheckpoint): void {
  const fault = base.config instanceof Error ? base.config : trainingFault(base);
  if (fault) throw fault;
  refuseUndecodable(base, 'Merge the adapter into the float model.');
}

interface BaseReader {
  /** Refuses a base into which nothing can be merged. */
  check?(): void;
  /** Matches its tensors to their tensor map. Call it only where the architecture has one. */
  model(): Model;
  /** Undefined for a model that has neither a tensor map nor the usual names of a language model. */
  vocabulary(): Vocabulary | undefined;
}

export function readerOf(base: Checkpoint): BaseReader {
  if (base.dialect === 'gguf') return { model: () => ggufModel(base) as Model, vocabulary: () => ggufVocabulary(base) };
  return { check: () => checkHfBase(base), model: () => hfModel(base), vocabulary: () => hfVocabulary(base) };
}

export function withWeights<Kind extends Checkpoint>(base: Kind, changed: readonly Weight[]): Kind {
  return { ...base, weights: new Map([...base.weights, ...changed.map((weight) => [weight.name, weight] as const)]) };
}

/** Sets a key of config.json and of its `text_config`, where there is one. Undefined removes the key. */
export function withSetting(base: Checkpoint, key: string, value: unknown): Checkpoint {
  const { config, configText } = base;
  if (!(config instanceof Config) || configText === undefined) return base;
  const document = parseDocument(configText, config.location);
  for (const section of [document, sectionOf(document, 'text_config')]) {
    if (value === undefined) section?.delete(key);
    else section?.set(key, value);
  }
  const text = `${formatDocument(document, { indent: 2 })}\n`;
  const values = parseJsonObject(Buffer.from(text), config.location);
  return { ...base, configText: text, config: new Config(values, config.location) };
}

/** `resizer` is the adapter's tensor that has changed the number of rows. */
export function withVocabularySize(changed: Checkpoint, { weightNames }: Vocabulary, resizer: Weight): Checkpoint {
  const [rows] = resizer.shape;
  if (!changed.hasSideFiles) {
    const found = `${resizer.source.location} resizes the vocabulary to ${rows}, and ${locationOf(changed)} holds the old one`;
    throw new WeightsmithError('unsupported', `${found}. Merge the adapter into the model that it was trained on.`);
  }
  const odd = weightNames.map((name) => changed.weights.get(name) as Weight).find(({ shape }) => shape[0] !== rows);
  if (odd) {
    const found = `resizes the vocabulary to ${rows}, but ${odd.name} has ${odd.shape[0]} rows`;
    throw badTensor(resizer, `${found}. Save the adapter with save_embedding_layers=True.`);
  }
  return withSetting(changed, 'vocab_size', rows);
}
