// What models that read a whole text at once have in common: BERT's embeddings and norms, and heads that classify a text.

import type { Role } from '../../tensor/roles.js';
import type { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import type { GgufExtra, MetadataEntry, Setting, ShapeFinder } from './architecture.js';
import { count } from './decoder.js';
import { alsoReadAs, biasOf, type Rule, weight } from './rules.js';

/** llama.cpp takes the tanh form from a table, which is as near to the exact one as to its own. */
export const ANY_GELU = ['gelu', 'gelu_new', 'gelu_pytorch_tanh', 'gelu_fast', 'gelu_python'];

export const BIDIRECTIONAL: GgufExtra = { metadata: [['attention.causal', 'bool', false]] };

/** llama.cpp makes a mask for each kind of layer, and aborts if one goes unused. */
export function oneKindOfLayer(kind: 'a sliding window' | 'full attention'): GgufExtra {
  const message = `Every layer of this model has ${kind} (layer_types), and llama.cpp v0.9.0 aborts unless it has both kinds.`;
  return { warnings: [{ code: 'layer-types', message }] };
}

/** `epsilon` is the key that holds that of the norms. */
export function encoderSettings(epsilon: string): Setting[] {
  return [
    count('num_hidden_layers', 'block_count'),
    count('max_position_embeddings', 'context_length'),
    count('hidden_size', 'embedding_length'),
    count('intermediate_size', 'feed_forward_length'),
    count('num_attention_heads', 'attention.head_count'),
    { config: epsilon, gguf: 'attention.layer_norm_epsilon', type: 'float32' },
  ];
}

/** Refuses a GGUF whose tokens see only those before them. */
export function checkBidirectional(stored: Config): void {
  if (stored.flag('attention.causal', false)) throw stored.fault('attention.causal', 'false, as for any encoder');
}

export function linear(role: Role, hf: string, gguf: string, shape: readonly number[]): Rule[] {
  const matrix = weight(role, hf, gguf, shape);
  return [matrix, biasOf(matrix)];
}

/** Checkpoints that came from TensorFlow call the two vectors gamma and beta. */
export function layerNorm(hf: string, gguf: string, size: number): Rule[] {
  const scale = weight('norm', hf, gguf, [size]);
  return [alsoReadAs(scale, `${hf}.gamma`), alsoReadAs(biasOf(scale), `${hf}.beta`)];
}

// Token types tell the two texts of a pair apart.

export const TOKEN_TYPES = 'token_types.weight';

export function tokenTypes(config: Config): Rule {
  const shape = [config.size('type_vocab_size'), config.size('hidden_size')];
  return weight('position-embedding', 'embeddings.token_type_embeddings', 'token_types', shape);
}

/** llama.cpp wants a count above zero even of a model without token types. */
export function tokenTypeCount(config: Config): MetadataEntry[] {
  return [['tokenizer.ggml.token_type_count', 'uint32', config.size('type_vocab_size', 1)]];
}

/** A GGUF's matrix of one row may be stored as a vector. */
export function rowsOf(shape: readonly number[] | undefined): number {
  return shape?.at(-2) ?? 1;
}

// Heads that score a text or a pair of texts, with an output for each label.

export const CLASSIFIER = 'cls.output.weight';
const LABELS_KEY = 'classifier.output_labels';
const CLASSIFIER_CLASS = 'ForSequenceClassification';
/** The `pooling_type` with which llama.cpp applies the head. */
export const RANK_POOLING = 4;
/** Far above any published classifier. It keeps a wrong count from building a huge list. */
const MAX_LABELS = 2 ** 20;

/** The keys in which sentence-transformers notes what it does with a cross-encoder's scores. */
export const CROSS_ENCODER_KEYS = ['sbert_ce_default_activation_function', 'sentence_transformers'];

export function isClassifier(config: Config): boolean {
  const classes = config.get('architectures');
  return Array.isArray(classes) && String(classes[0]).endsWith(CLASSIFIER_CLASS);
}

const unnamedLabels = (length: number): string[] => Array.from({ length }, (_, id) => `LABEL_${id}`);

export function labelsOf(config: Config): string[] {
  const named = config.section('id2label');
  const ids = Object.keys(named.values);
  if (ids.length > 0) return ids.map((_, id) => String(named.get(String(id)) ?? `LABEL_${id}`));
  const length = config.size('num_labels', 2);
  if (length > MAX_LABELS) throw config.fault('num_labels', `at most ${MAX_LABELS}`);
  return unnamedLabels(length);
}

/** llama.cpp counts the outputs by their labels, so even transformers' stand-ins are written. */
export function classifierExtra(labels: readonly string[]): GgufExtra {
  return {
    metadata: [
      ['pooling_type', 'uint32', RANK_POOLING],
      [LABELS_KEY, 'string', labels],
    ],
  };
}

/** The keys of config.json that make a classifier of a model. `stem` begins the names of its classes. */
export function classifierConfig(stem: string, labels: readonly string[]): JsonObject {
  return {
    architectures: [stem + CLASSIFIER_CLASS],
    id2label: Object.fromEntries(labels.entries()),
    label2id: Object.fromEntries(labels.map((label, id) => [label, id])),
  };
}

/** None for a GGUF without a head, though llama.cpp's converter gives it labels if its config had any. */
export function classifierFromGguf(stem: string, stored: Config, shapeOf: ShapeFinder): JsonObject {
  const labels = stored.get(LABELS_KEY);
  const shape = shapeOf(CLASSIFIER);
  if (!shape) return {};
  const unnamed = unnamedLabels(Math.min(rowsOf(shape), MAX_LABELS));
  return classifierConfig(stem, Array.isArray(labels) ? labels.map(String) : unnamed);
}
