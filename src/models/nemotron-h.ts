// Nemotron-H and Nemotron 3. Each layer has one module: Mamba-2, attention, a feed-forward block or experts.

import { WeightsmithError } from '../errors.js';
import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { wordsIn } from '../text/phrases.js';
import type { Architecture, GgufExtra, ShapeFinder, StoredModel } from './shared/architecture.js';
import { evenHeadSize, interleavedAttention } from './shared/attention.js';
import { withBiases } from './shared/biases.js';
import { count, DECODER, gatelessFeedForward, headSizeSettings, layerNormSettings, norms } from './shared/decoder.js';
import {
  EXPERT_WIDTH,
  type ExpertNaming,
  expertSettings,
  routedExperts,
  selectionBias,
  sharedExperts,
} from './shared/experts.js';
import { countsByLayer, countsFromGguf, keyHeadsExtra, keyHeadsFromGguf } from './shared/hybrid.js';
import {
  BACKBONE,
  backboneRules,
  FREE_TIME_STEP,
  impliedByMamba,
  MAMBA_IDLE_KEYS,
  MAMBA_IN_MLX,
  MAMBA_ORDER,
  type MambaKeys,
  mambaMixer,
  mambaSettings,
  mambaWidthExtra,
  UNLIMITED_CONTEXT,
} from './shared/mamba.js';
import { ATTENTION_ORDER } from './shared/mlx.js';
import { groupSettings, sharedCount, weightNorm, weightScale } from './shared/router.js';
import { inLayers, layerNumbers, type Rule, renamedInHf, under, weight } from './shared/rules.js';
import { APPENDED_MTP_KEY, MTP_GGUF_KEY } from './shared/settings.js';

/** As `hybrid_override_pattern` spells them. */
const KINDS = { mamba: 'M', attention: '*', feedForward: '-', experts: 'E' };
const KINDS_IN_LIST: Readonly<Record<string, string>> = {
  mamba: KINDS.mamba,
  linear_attention: KINDS.mamba,
  attention: KINDS.attention,
  full_attention: KINDS.attention,
  mlp: KINDS.feedForward,
  moe: KINDS.experts,
};

const MAMBA: MambaKeys = {
  heads: 'mamba_num_heads',
  headSize: 'mamba_head_dim',
  groups: 'n_groups',
  state: 'ssm_state_size',
  kernel: 'conv_kernel',
  convolutionBias: 'use_conv_bias',
};

const EXPERTS: ExpertNaming = {
  count: 'n_routed_experts',
  modules: ['mixer'],
  matrices: { up: 'up_proj', down: 'down_proj' },
};
const SHARED_EXPERT_WIDTH = 'moe_shared_expert_intermediate_size';

const mambaWidth = (config: Config): number => config.size(MAMBA.heads) * config.size(MAMBA.headSize);

/** transformers 5 saves a list in place of the pattern, and no number of layers. */
function kindsOf(config: Config): string[] {
  const key = ['layers_block_type', 'layer_types'].find((each) => config.has(each));
  if (key) {
    const list = config.get(key);
    const kinds = Array.isArray(list)
      ? list.map((name) => Object.hasOwn(KINDS_IN_LIST, name) && KINDS_IN_LIST[name])
      : [];
    if (kinds.length > 0 && kinds.every((kind) => typeof kind === 'string')) return kinds;
    throw config.fault(key, `a list whose entries are among ${Object.keys(KINDS_IN_LIST).join(', ')}`);
  }
  const pattern = config.text('hybrid_override_pattern');
  if (/^[M*E-]+$/.test(pattern)) return [...pattern];
  throw config.fault('hybrid_override_pattern', 'one of M, *, - and E for each layer');
}

function attention(config: Config): Rule[] {
  // The model has no RoPE, but llama.cpp's converter reorders Q and K as if it had.
  return renamedInHf(interleavedAttention(config), (name) => name.replace('self_attn', 'mixer'));
}

/** Routed experts may work in a narrower space, between two projections. */
function experts(config: Config): Rule[] {
  const isLatent = config.has('moe_latent_size');
  const outerWidth = isLatent ? 'moe_latent_size' : 'hidden_size';
  const [hidden, latent] = [config.size('hidden_size'), config.size(outerWidth)];
  const projections = [
    weight('projection', 'mixer.fc1_latent_proj', 'ffn_latent_down', [latent, hidden]),
    weight('projection', 'mixer.fc2_latent_proj', 'ffn_latent_up', [hidden, latent]),
  ];
  return [
    ...routedExperts(config, { ...EXPERTS, outerWidth }),
    selectionBias(config, EXPERTS),
    ...sharedExperts(config, config.size(SHARED_EXPERT_WIDTH), EXPERTS),
    ...(isLatent ? projections : []),
  ];
}

function mixer(config: Config, kind: string | undefined): Rule[] {
  if (kind === KINDS.mamba) return under('mixer.', '', mambaMixer(config, MAMBA, mambaWidth(config)));
  if (kind === KINDS.attention) return attention(config);
  if (kind === KINDS.experts) return experts(config);
  return withBiases(gatelessFeedForward(config, 'mixer.up_proj', 'mixer.down_proj'), 'mlp_bias');
}

/** Multi-token prediction has a layer of attention and one of experts, which are one block in GGUF. */
function mtpRules(config: Config): Rule[] {
  if (!config.get(APPENDED_MTP_KEY)) return [];
  const block = `blk.${config.size('num_hidden_layers')}.`;
  const hidden = config.size('hidden_size');
  return [
    ...under('mtp.layers.0.', block, [
      weight('projection', 'eh_proj', 'nextn.eh_proj', [hidden, 2 * hidden]),
      ...norms(config, { enorm: 'nextn.enorm', hnorm: 'nextn.hnorm', norm: 'attn_norm' }),
      ...attention(config),
    ]),
    ...under('mtp.layers.1.', block, [
      ...norms(config, { norm: 'post_attention_norm', final_layernorm: 'nextn.shared_head_norm' }),
      ...experts(config),
    ]),
  ];
}

function trunkRules(config: Config): Rule[] {
  const kinds = kindsOf(config);
  const layers = layerNumbers(config, 'num_hidden_layers').flatMap((layer) =>
    inLayers('backbone.layers', [layer], [...norms(config, { norm: 'attn_norm' }), ...mixer(config, kinds[layer])]),
  );
  return [...backboneRules(config), ...layers];
}

/** `kind` is that of the layers which have the width under `widthKey`. */
function layerExtras(config: Config, kind: string, widthKey: string): GgufExtra[] {
  const kinds = kindsOf(config);
  const mtp = kind === KINDS.experts && config.get(APPENDED_MTP_KEY) ? [true] : [];
  const are = (wanted: string): boolean[] => [...kinds.map((each) => each === wanted), ...mtp];
  return [
    { metadata: [UNLIMITED_CONTEXT, ['rope.scaling.finetuned', 'bool', false]] },
    { metadata: [['rope.dimension_count', 'uint32', evenHeadSize(config)]] },
    mambaWidthExtra(mambaWidth(config)),
    keyHeadsExtra(config, are(KINDS.attention)),
    countsByLayer('feed_forward_length', config.size(widthKey), are(kind)),
  ];
}

function expertExtras(config: Config): GgufExtra[] {
  if (!kindsOf(config).includes(KINDS.feedForward)) return layerExtras(config, KINDS.experts, EXPERT_WIDTH.config);
  const found = `${config.location} has both feed-forward layers and experts (hybrid_override_pattern)`;
  throw new WeightsmithError('unsupported', `${found}, but llama.cpp runs this model with only one of the two.`);
}

function impliedSettings(stored: Config, shapeOf: ShapeFinder, wideKind: string): JsonObject {
  const keys = keyHeadsFromGguf(stored);
  const widths = countsFromGguf(stored, 'feed_forward_length');
  const layers = stored.size('block_count') - stored.number(MTP_GGUF_KEY, 0);
  const kinds = keys.hasModule.slice(0, layers).map((attends, layer) => {
    if (widths.hasModule[layer]) return wideKind;
    return attends ? KINDS.attention : KINDS.mamba;
  });
  return {
    ...impliedByMamba(stored, MAMBA),
    hybrid_override_pattern: kinds.join(''),
    num_key_value_heads: keys.count,
    intermediate_size: widths.count,
    mlp_bias: shapeOf(`blk.${kinds.indexOf(KINDS.feedForward)}.ffn_up.bias`) !== undefined,
  };
}

/** llama.cpp's converter writes these from the config, and llama.cpp has no use for them here. */
const UNUSED_METADATA = ['rope.scaling.finetuned', 'rope.freq_base'];

function fromGguf({ stored }: StoredModel): JsonObject {
  for (const key of UNUSED_METADATA) stored.get(key);
  return { time_step_limit: undefined };
}

export const nemotronH: Architecture = {
  label: 'Nemotron-H',
  modelTypes: ['nemotron_h'],
  className: 'NemotronHForCausalLM',
  gguf: 'nemotron_h',
  adoptedCode: /(^|--)(modeling|configuration)_nemotron_h\.NemotronH\w+$/,
  text: {
    ...DECODER,
    ...BACKBONE,
    unadaptable: /\.ffn_latent_(down|up)\.weight$/,
    drops: [
      { pattern: /^mtp\./, reason: 'multi-token prediction, which llama.cpp runs only in the models with experts' },
    ],
    defaults: {
      max_position_embeddings: 4096,
      intermediate_size: 21_504,
      num_key_value_heads: 8,
      layer_norm_epsilon: 1e-5,
      mamba_num_heads: 128,
      mamba_head_dim: 64,
      ssm_state_size: 128,
    },
    settings: [
      count('num_hidden_layers', 'block_count', { resolve: (config) => kindsOf(config).length }),
      ...layerNormSettings('layer_norm_epsilon').filter(({ gguf }) => !/^block_count|epsilon$/.test(gguf)),
      // Releases of llama.cpp differ on which of the two they read.
      { config: 'layer_norm_epsilon', gguf: 'attention.layer_norm_rms_epsilon', type: 'float32', optional: true },
      { config: 'layer_norm_epsilon', gguf: 'attention.layer_norm_epsilon', type: 'float32', optional: true },
      ...headSizeSettings({ default: (config) => config.size('attention_head_dim', 128) }),
      count('vocab_size', 'vocab_size'),
      count(MAMBA.kernel, 'ssm.conv_kernel', { default: (config) => config.size('mamba_d_conv', 4) }),
      count(MAMBA.groups, 'ssm.group_count', { default: (config) => config.size('mamba_n_groups', 8) }),
      ...mambaSettings(MAMBA),
    ],
    assumes: {
      ...FREE_TIME_STEP,
      mamba_hidden_act: ['silu', 'swish'],
      mlp_hidden_act: ['relu2'],
      attention_bias: [false],
      mamba_proj_bias: [false],
      use_bias: [false],
      use_conv_bias: [true],
    },
    layoutKeys: ['use_bias'],
    reads: [
      ...MAMBA_IDLE_KEYS,
      ...wordsIn(`
        hybrid_override_pattern layers_block_type layer_types attention_head_dim mamba_d_conv mamba_n_groups
        mamba_num_groups mamba_state_dim num_query_groups mlp_bias expand mamba_expand
        norm_eps rms_norm_eps mtp_hybrid_override_pattern mtp_layers_block_type
        num_nextn_predict_layers n_routed_experts n_shared_experts num_experts_per_tok n_group topk_group norm_topk_prob
        routed_scaling_factor moe_intermediate_size moe_shared_expert_intermediate_size moe_shared_expert_overlap
      `),
    ],
    rules: trunkRules,
    extras: (config) => layerExtras(config, KINDS.feedForward, 'intermediate_size'),
    impliedSettings: (stored, shapeOf) => impliedSettings(stored, shapeOf, KINDS.feedForward),
    fromGguf,
  },
  mlx: {
    ...MAMBA_IN_MLX,
    order: [
      ...MAMBA_ORDER.map((module) => `mixer.${module}`).toSpliced(0, 0, 'norm'),
      ...ATTENTION_ORDER,
      ...['fc1', 'fc2', 'gate', 'up_proj', 'down_proj', 'fc1_latent_proj', 'fc2_latent_proj'],
    ],
    floatRoles: ['router'],
    head: 'needed',
    rope: 'none',
    follows: ['time_step_limit', 'use_conv_bias'],
    config: (settings) => ({
      hybrid_override_pattern: kindsOf(settings).join(''),
      mamba_head_dim: settings.size(MAMBA.headSize),
      use_conv_bias: settings.flag('use_conv_bias', true),
      mlp_bias: settings.flag('mlp_bias', false),
      attention_bias: false,
      mamba_proj_bias: false,
      use_bias: false,
    }),
  },
};

export const nemotronHMoe: Architecture = {
  ...nemotronH,
  label: 'Nemotron-H-MoE',
  gguf: 'nemotron_h_moe',
  fitsConfig: (config) => kindsOf(config).includes(KINDS.experts),
  text: {
    ...nemotronH.text,
    drops: [],
    defaults: {
      ...nemotronH.text.defaults,
      num_experts_per_tok: 2,
      n_shared_experts: 1,
      norm_topk_prob: true,
      moe_intermediate_size: 7688,
      [SHARED_EXPERT_WIDTH]: 7688,
    },
    settings: [
      ...nemotronH.text.settings,
      ...expertSettings(8, EXPERTS),
      EXPERT_WIDTH,
      count(SHARED_EXPERT_WIDTH, 'expert_shared_feed_forward_length'),
      count('moe_latent_size', 'moe_latent_size', { optional: true }),
      sharedCount(),
      weightNorm(),
      weightScale(),
      ...groupSettings(),
    ],
    assumes: { ...nemotronH.text.assumes, mlp_bias: [false] },
    layoutKeys: ['use_bias', 'mlp_bias'],
    rules: (config) => [...trunkRules(config), ...mtpRules(config)],
    extras: expertExtras,
    impliedSettings: (stored, shapeOf) => impliedSettings(stored, shapeOf, KINDS.experts),
  },
  mtp: { layers: /^mtp\.layers\.(\d+)\.enorm\./, key: APPENDED_MTP_KEY },
};
