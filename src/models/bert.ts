// BERT, and the families that llama.cpp runs as it: RoBERTa, XLM-RoBERTa and DistilBERT.

import { type GgufMetadata, metadataNumber, metadataString } from '../containers/gguf/values.js';
import { WeightsmithError } from '../errors.js';
import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { type Architecture, type GgufExtra, ignoredSetting, type TextModel } from './shared/architecture.js';
import { count } from './shared/decoder.js';
import {
  ANY_GELU,
  BIDIRECTIONAL,
  CROSS_ENCODER_KEYS,
  checkBidirectional,
  classifierExtra,
  classifierFromGguf,
  encoderSettings,
  isClassifier,
  labelsOf,
  layerNorm,
  linear,
  rowsOf,
  TOKEN_TYPES,
  tokenTypeCount,
  tokenTypes,
} from './shared/encoder.js';
import { inLayers, layerNumbers, type Rule, under, weight } from './shared/rules.js';

const BERT_MODULES = {
  query: 'attention.self.query',
  key: 'attention.self.key',
  value: 'attention.self.value',
  output: 'attention.output.dense',
  attentionNorm: 'attention.output.LayerNorm',
  up: 'intermediate.dense',
  down: 'output.dense',
  outputNorm: 'output.LayerNorm',
};

function layer(modules: typeof BERT_MODULES, hidden: number, inner: number): Rule[] {
  return [
    ...linear('attention-q', modules.query, 'attn_q', [hidden, hidden]),
    ...linear('attention-k', modules.key, 'attn_k', [hidden, hidden]),
    ...linear('attention-v', modules.value, 'attn_v', [hidden, hidden]),
    ...linear('attention-output', modules.output, 'attn_output', [hidden, hidden]),
    ...layerNorm(modules.attentionNorm, 'attn_output_norm', hidden),
    ...linear('feed-forward', modules.up, 'ffn_up', [inner, hidden]),
    ...linear('feed-forward', modules.down, 'ffn_down', [hidden, inner]),
    ...layerNorm(modules.outputNorm, 'layer_output_norm', hidden),
  ];
}

/** llama.cpp counts positions from zero, so a GGUF lacks the rows before `firstPosition`. */
function embeddings(config: Config, hidden: number, firstPosition = 0): Rule[] {
  const positions = [config.size('max_position_embeddings'), hidden];
  const steps = firstPosition > 0 ? ([{ kind: 'drop-rows', at: 0, count: firstPosition }] as const) : [];
  return [
    weight('embedding', 'embeddings.word_embeddings', 'token_embd', [config.size('vocab_size'), hidden]),
    weight('position-embedding', 'embeddings.position_embeddings', 'position_embd', positions, steps),
    ...layerNorm('embeddings.LayerNorm', 'token_embd_norm', hidden),
  ];
}

function encoder(config: Config, firstPosition = 0): Rule[] {
  const hidden = config.size('hidden_size');
  const block = layer(BERT_MODULES, hidden, config.size('intermediate_size'));
  return [
    ...embeddings(config, hidden, firstPosition),
    tokenTypes(config),
    ...inLayers('encoder.layer', layerNumbers(config, 'num_hidden_layers'), block),
  ];
}

const LOST_POOLER =
  "llama.cpp's converter leaves out a classifier's pooler, without which its scores are wrong. Start from the original model.";

/** The pooler is the head's first layer, and counts only where there is a head. */
function bertHead(config: Config): Rule[] {
  const hidden = config.size('hidden_size');
  const pooler = linear('projection', 'bert.pooler.dense', 'cls', [hidden, hidden]);
  return [
    ...pooler.map((rule) => ({ ...rule, ifNotInGguf: LOST_POOLER })),
    ...linear('head', 'classifier', 'cls.output', [labelsOf(config).length, hidden]),
  ];
}

const ONE_TOKEN_TYPE =
  'llama.cpp gives every token the type 0, where transformers gives the second text of a pair the type 1 (type_vocab_size). Single texts get the same scores. Pairs get others, and may be ranked in another order.';

function extras(config: Config): GgufExtra[] {
  if (!isClassifier(config)) return [BIDIRECTIONAL];
  const types = config.size('type_vocab_size') > 1 ? ignoredSetting(ONE_TOKEN_TYPE) : {};
  return [BIDIRECTIONAL, classifierExtra(labelsOf(config)), types];
}

function fromGguf({ stored }: { readonly stored: Config }): JsonObject {
  checkBidirectional(stored);
  return {};
}

const DROPS: TextModel['drops'] = [
  { pattern: /embeddings\.(position|token_type)_ids$/, reason: 'lists of indices, which the runtime makes itself' },
  { pattern: /(^|\.)pooler\.dense\./, reason: "the pooler, which this model's vectors and scores do not pass through" },
  {
    pattern: /^(cls\.(predictions|seq_relationship)|lm_head|vocab_(transform|layer_norm|projector))\./,
    reason: 'the heads for masked tokens and pretraining, which llama.cpp does not run',
  },
];

/** A model with a head keeps its encoder under `prefix`. One without has none, and transformers loads either. */
function storedUnder(prefix: string): Pick<TextModel, 'prefixes' | 'embedding'> {
  return { prefixes: [['', prefix]], embedding: `${prefix}embeddings.word_embeddings.weight` };
}

export const bert: Architecture = {
  label: 'BERT',
  modelTypes: ['bert'],
  className: 'BertModel',
  gguf: 'bert',
  text: {
    ...storedUnder('bert.'),
    drops: DROPS,
    defaults: {
      num_hidden_layers: 12,
      max_position_embeddings: 512,
      hidden_size: 768,
      intermediate_size: 3072,
      num_attention_heads: 12,
      layer_norm_eps: 1e-12,
      type_vocab_size: 2,
    },
    settings: encoderSettings('layer_norm_eps'),
    assumes: { hidden_act: ANY_GELU, position_embedding_type: ['absolute'], is_decoder: [false] },
    layoutKeys: ['position_embedding_type'],
    // transformers reads none of those from `directionality` on, which Google's own configs have.
    reads: [
      ...CROSS_ENCODER_KEYS,
      'directionality',
      ...['fc_size', 'num_attention_heads', 'num_fc_layers', 'size_per_head', 'type'].map((key) => `pooler_${key}`),
    ],
    rules: (config) => [...under('bert.', '', encoder(config)), ...(isClassifier(config) ? bertHead(config) : [])],
    extras,
    tokenizerKeys: tokenTypeCount,
    impliedSettings: (stored, shapeOf) => ({
      type_vocab_size: rowsOf(shapeOf(TOKEN_TYPES)),
      ...classifierFromGguf('Bert', stored, shapeOf),
    }),
    fromGguf,
  },
  tokenizer: { className: 'BertTokenizer' },
};

// RoBERTa numbers its positions on from the id of its padding token.

const USUAL_PADDING_ID = 1;

function firstPosition(config: Config): number {
  const padding = config.number('pad_token_id', USUAL_PADDING_ID);
  if (Number.isInteger(padding) && padding + 1 < config.size('max_position_embeddings')) return padding + 1;
  throw config.fault('pad_token_id', 'a whole number that leaves some of max_position_embeddings after it');
}

function robertaRules(config: Config): Rule[] {
  const body = under('roberta.', '', encoder(config, firstPosition(config)));
  if (!isClassifier(config)) return body;
  const hidden = config.size('hidden_size');
  return [
    ...body,
    ...linear('head', 'classifier.dense', 'cls', [hidden, hidden]),
    ...linear('head', 'classifier.out_proj', 'cls.output', [labelsOf(config).length, hidden]),
  ];
}

function robertaExtras(config: Config): GgufExtra[] {
  const context = config.size('max_position_embeddings') - firstPosition(config);
  const head = isClassifier(config) ? classifierExtra(labelsOf(config)) : {};
  return [BIDIRECTIONAL, { metadata: [['context_length', 'uint32', context]] }, head];
}

/** A GGUF does not name these families. One that is not known by its tokenizer comes back as a BERT, which computes the same. */
function hasRobertasTokens(metadata: GgufMetadata, kind: string): boolean {
  return (
    metadataString(metadata, 'tokenizer.ggml.model') === kind &&
    metadataNumber(metadata, 'tokenizer.ggml.token_type_count') === 1 &&
    metadataNumber(metadata, 'tokenizer.ggml.padding_token_id') === USUAL_PADDING_ID
  );
}

/** `stem` begins the names of its classes, and `kind` is that of its tokenizer in GGUF. */
function robertaFamily(label: string, modelTypes: readonly string[], stem: string, kind: string): Architecture {
  return {
    label,
    modelTypes,
    className: `${stem}Model`,
    gguf: 'bert',
    fitsGguf: (_stored, hasTensor, metadata) => hasTensor(TOKEN_TYPES) && hasRobertasTokens(metadata, kind),
    text: {
      ...bert.text,
      ...storedUnder('roberta.'),
      rules: robertaRules,
      extras: robertaExtras,
      impliedSettings: (stored, shapeOf) => ({
        type_vocab_size: rowsOf(shapeOf(TOKEN_TYPES)),
        pad_token_id: USUAL_PADDING_ID,
        max_position_embeddings: stored.size('context_length') + USUAL_PADDING_ID + 1,
        ...classifierFromGguf(stem, stored, shapeOf),
      }),
    },
    tokenizer: { className: `${stem}Tokenizer` },
  };
}

export const roberta = robertaFamily('RoBERTa', ['roberta'], 'Roberta', 'gpt2');
export const xlmRoberta = robertaFamily('XLM-RoBERTa', ['xlm-roberta', 'camembert'], 'XLMRoberta', 't5');

// DistilBERT has other names, no token types and no pooler.

const DISTILBERT_MODULES = {
  query: 'attention.q_lin',
  key: 'attention.k_lin',
  value: 'attention.v_lin',
  output: 'attention.out_lin',
  attentionNorm: 'sa_layer_norm',
  up: 'ffn.lin1',
  down: 'ffn.lin2',
  outputNorm: 'output_layer_norm',
};

/** transformers has no setting for it. */
const DISTILBERT_EPSILON = 1e-12;

function distilbertRules(config: Config): Rule[] {
  const hidden = config.size('dim');
  const block = layer(DISTILBERT_MODULES, hidden, config.size('hidden_dim'));
  const layers = inLayers('transformer.layer', layerNumbers(config, 'n_layers'), block);
  return under('distilbert.', '', [...embeddings(config, hidden), ...layers]);
}

function distilbertFromGguf({ stored }: { readonly stored: Config }): JsonObject {
  checkBidirectional(stored);
  const epsilon = stored.number('attention.layer_norm_epsilon', DISTILBERT_EPSILON);
  if (epsilon === DISTILBERT_EPSILON) return {};
  const found = `${stored.location} has no token types, as only DistilBERT has, but an epsilon of ${epsilon}`;
  throw new WeightsmithError('unsupported', `${found}, which DistilBERT's config.json cannot express.`);
}

export const distilbert: Architecture = {
  label: 'DistilBERT',
  modelTypes: ['distilbert'],
  className: 'DistilBertModel',
  gguf: 'bert',
  fitsGguf: (_stored, hasTensor) => !hasTensor(TOKEN_TYPES),
  text: {
    ...storedUnder('distilbert.'),
    drops: DROPS,
    defaults: { n_layers: 6, max_position_embeddings: 512, dim: 768, hidden_dim: 3072, n_heads: 12 },
    settings: [
      count('n_layers', 'block_count'),
      count('max_position_embeddings', 'context_length'),
      count('dim', 'embedding_length'),
      count('hidden_dim', 'feed_forward_length'),
      count('n_heads', 'attention.head_count'),
    ],
    assumes: { activation: ANY_GELU },
    // The positions are stored even where they began as sines.
    reads: ['sinusoidal_pos_embds', 'tie_weights_'],
    rules: distilbertRules,
    extras: () => [BIDIRECTIONAL, { metadata: [['attention.layer_norm_epsilon', 'float32', DISTILBERT_EPSILON]] }],
    tokenizerKeys: tokenTypeCount,
    fromGguf: distilbertFromGguf,
  },
  tokenizer: { className: 'DistilBertTokenizer' },
};
