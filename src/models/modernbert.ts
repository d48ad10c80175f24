import { WeightsmithError } from '../errors.js';
import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { pythonFloat } from '../text/json-document.js';
import { shortestFloat32 } from '../text/phrases.js';
import type { Architecture, GgufExtra, MetadataEntry, StoredModel } from './shared/architecture.js';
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
  linear,
  oneKindOfLayer,
} from './shared/encoder.js';
import { inEachLayer, slidingLayers, slidingLayersFromGguf, slidingLayerTypes, windowPeriod } from './shared/layers.js';
import { inexpressible, ropeFromGguf, ropeTheta } from './shared/rope-from-gguf.js';
import { type Rule, weight } from './shared/rules.js';

const USUAL_PATTERN = { period: 3, isFullFirst: true };
/** By `classifier_pooling`, the value of `classifier.pooling_type`. */
const HEAD_POOLINGS = new Map(Object.entries({ mean: 1, cls: 2 }));
/** llama.cpp's converter states the epsilon a second time, for a kind of norm that the model lacks. */
const UNUSED_EPSILON = 'attention.layer_norm_rms_epsilon';
const HEAD_ACTIVATIONS = ['gelu', 'silu', 'tanh'];

function head(config: Config): Rule[] {
  const hidden = config.size('hidden_size');
  return [
    weight('projection', 'head.dense', 'cls', [hidden, hidden]),
    weight('norm', 'head.norm', 'cls.norm', [hidden]),
    ...linear('head', 'classifier', 'cls.output', [labelsOf(config).length, hidden]),
  ];
}

function rules(config: Config): Rule[] {
  const hidden = config.size('hidden_size');
  const inner = config.size('intermediate_size');
  const layer = (number: number): Rule[] => [
    // The embedding's norm serves the first layer.
    ...(number > 0 ? [weight('norm', 'attn_norm', 'attn_norm', [hidden])] : []),
    weight('attention-qkv', 'attn.Wqkv', 'attn_qkv', [3 * hidden, hidden]),
    weight('attention-output', 'attn.Wo', 'attn_output', [hidden, hidden]),
    weight('norm', 'mlp_norm', 'ffn_norm', [hidden]),
    weight('feed-forward', 'mlp.Wi', 'ffn_up', [2 * inner, hidden]),
    weight('feed-forward', 'mlp.Wo', 'ffn_down', [hidden, inner]),
  ];
  return [
    weight('embedding', 'model.embeddings.tok_embeddings', 'token_embd', [config.size('vocab_size'), hidden]),
    weight('norm', 'model.embeddings.norm', 'token_embd_norm', [hidden]),
    ...inEachLayer(config, layer),
    weight('norm', 'model.final_norm', 'output_norm', [hidden]),
    ...(isClassifier(config) ? head(config) : []),
  ];
}

/** transformers 5 has a section for each kind of layer, and 4 a key. */
function thetaOf(config: Config, kind: string, olderKey: string): number {
  const rope = config.section('rope_parameters').section(kind).with(config.section('rope_scaling').values);
  const type = rope.text('rope_type', rope.text('type', 'default'));
  if (type === 'default') return rope.number('rope_theta', config.number(olderKey));
  const found = `${config.location} has the RoPE scaling type "${type}"`;
  throw new WeightsmithError('unsupported', `${found}, but llama.cpp runs ModernBERT without scaling.`);
}

function windowExtras(config: Config): GgufExtra[] {
  const declared = { ...USUAL_PATTERN, period: config.size('global_attn_every_n_layers') };
  const sliding = slidingLayers(config, declared);
  const period = windowPeriod(sliding, declared);
  const key = 'attention.sliding_window_pattern';
  const metadata: MetadataEntry[] = [
    ['attention.sliding_window', 'uint32', sliding.includes(true) ? config.size('local_attention') : 0],
    period === undefined ? [key, 'bool', sliding] : [key, 'uint32', period],
  ];
  return [{ metadata }, sliding.includes(false) ? {} : oneKindOfLayer('a sliding window')];
}

/** As llama.cpp's converter does, this states the head's settings of a model that has no head yet. */
function headEntries(config: Config): MetadataEntry[] {
  const pooling = HEAD_POOLINGS.get(config.text('classifier_pooling'));
  if (pooling === undefined) throw config.fault('classifier_pooling', '"cls" or "mean"');
  const activation = config.text('classifier_activation');
  const entries: MetadataEntry[] = [['classifier.pooling_type', 'uint32', pooling]];
  if (HEAD_ACTIVATIONS.includes(activation)) return [...entries, ['classifier.activation', 'string', activation]];
  if (!isClassifier(config)) return entries;
  const found = `${config.location} has classifier_activation = "${activation}"`;
  throw new WeightsmithError('unsupported', `${found}, but llama.cpp has only ${HEAD_ACTIVATIONS.join(', ')} there.`);
}

function extras(config: Config): GgufExtra[] {
  const metadata: MetadataEntry[] = [
    ['vocab_size', 'uint32', config.size('vocab_size')],
    [UNUSED_EPSILON, 'float32', config.number('norm_eps')],
    ['rope.freq_base', 'float32', thetaOf(config, 'full_attention', 'global_rope_theta')],
    ['rope.freq_base_swa', 'float32', thetaOf(config, 'sliding_attention', 'local_rope_theta')],
    ['rope.scaling.type', 'string', 'none'],
    ...headEntries(config),
  ];
  return [
    BIDIRECTIONAL,
    { metadata },
    ...windowExtras(config),
    isClassifier(config) ? classifierExtra(labelsOf(config)) : {},
  ];
}

function headFromGguf(stored: Config): JsonObject {
  const type = stored.number('classifier.pooling_type', HEAD_POOLINGS.get('mean'));
  const [pooling] = [...HEAD_POOLINGS].find(([, number]) => number === type) ?? [];
  if (!pooling) throw inexpressible(stored, `has the classifier.pooling_type ${type}`);
  return { classifier_pooling: pooling, classifier_activation: stored.text('classifier.activation', 'gelu') };
}

function fromGguf(model: StoredModel): JsonObject {
  const { settings, stored } = model;
  checkBidirectional(stored);
  stored.get(UNUSED_EPSILON);
  const sliding = slidingLayersFromGguf(model, USUAL_PATTERN);
  return {
    global_rope_theta: ropeFromGguf(model, []).rope_theta,
    local_rope_theta: ropeTheta(model, 'rope.freq_base_swa'),
    local_attention: stored.number('attention.sliding_window', 0) || settings.size('max_position_embeddings'),
    global_attn_every_n_layers: windowPeriod(sliding, USUAL_PATTERN),
    layer_types: slidingLayerTypes(sliding),
    ...headFromGguf(stored),
    // The model reads neither, and transformers would take the ids of another vocabulary.
    cls_token_id: null,
    sep_token_id: null,
    // llama.cpp's converter reads the epsilon from this older key.
    layer_norm_eps: pythonFloat(shortestFloat32(settings.number('norm_eps'))),
  };
}

export const modernBert: Architecture = {
  label: 'ModernBERT',
  modelTypes: ['modernbert'],
  className: 'ModernBertModel',
  gguf: 'modern-bert',
  text: {
    prefixes: [['', 'model.']],
    embedding: 'model.embeddings.tok_embeddings.weight',
    drops: [{ pattern: /^(head|decoder)\./, reason: 'the head for masked tokens, which llama.cpp does not run' }],
    defaults: {
      num_hidden_layers: 22,
      max_position_embeddings: 8192,
      hidden_size: 768,
      intermediate_size: 1152,
      num_attention_heads: 12,
      norm_eps: 1e-5,
      hidden_activation: 'gelu',
      local_attention: 128,
      global_attn_every_n_layers: USUAL_PATTERN.period,
      global_rope_theta: 160_000,
      local_rope_theta: 10_000,
      classifier_pooling: 'cls',
      classifier_activation: 'gelu',
    },
    settings: [
      ...encoderSettings('norm_eps'),
      { config: 'hidden_activation', gguf: 'hidden_activation', type: 'string', whenAbsent: 'gelu' },
    ],
    assumes: {
      hidden_activation: [...ANY_GELU, 'silu', 'swish'],
      attention_bias: [false],
      mlp_bias: [false],
      norm_bias: [false],
      classifier_bias: (config) => (isClassifier(config) ? [false] : [false, true]),
    },
    layoutKeys: ['attention_bias', 'mlp_bias', 'norm_bias', 'classifier_bias'],
    // Those after `layer_types` are for training or for the head for masked tokens, or transformers passes over them.
    reads: [
      ...CROSS_ENCODER_KEYS,
      'layer_types',
      'decoder_bias',
      'deterministic_flash_attn',
      'initializer_cutoff_factor',
      'layer_norm_eps',
      'position_embedding_type',
      'reference_compile',
      'repad_logits_with_grad',
      'sparse_pred_ignore_index',
      'sparse_prediction',
    ],
    rules,
    extras,
    impliedSettings: (stored, shapeOf) => classifierFromGguf('ModernBert', stored, shapeOf),
    fromGguf,
  },
};
