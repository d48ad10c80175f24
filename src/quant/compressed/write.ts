// A model in compressed-tensors: the shapes that fit a type, NVFP4's shared scales, and its section of config.json.

import { type Warning, warningIf } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import type { TypedTensor } from '../../tensor/draft.js';
import { packedType } from '../../tensor/encoding.js';
import { asPacked } from '../../tensor/rearrange.js';
import { roleOfMatrix } from '../../tensor/roles.js';
import { fusedLayerOf, isExpert, isInTower, isQuantized, moduleOf, servedQuantizer } from '../shared/linear-layers.js';
import { bitsOf } from '../shared/scaled-blocks.js';
import type { ModelToWrite, Quantizer } from '../shared/scheme.js';
import { COMPRESSED_TYPES, type CompressedType } from './types.js';

function misfitOf({ group, levels, scales }: CompressedType, columns: number): string | undefined {
  if (group === undefined || columns % group === 0) return undefined;
  const kin = COMPRESSED_TYPES.filter((other) => other.levels === levels && other.scales === scales);
  const fitting = kin.find((other) => columns % (other.group ?? 1) === 0);
  return `rows of ${columns} do not fit groups of ${group}${fitting ? `, though they fit ${fitting.name}` : ''}`;
}

/** A server has one global scale for the layers that it joins. They are read twice, which a packing does with one download. */
function withSharedScales(tensors: readonly TypedTensor[]): TypedTensor[] {
  const packed = tensors.map((tensor) => (isQuantized(tensor) ? { ...tensor, view: asPacked(tensor.view) } : tensor));
  const joined = [...groupBy(packed.filter(isQuantized), fusedLayerOf)];
  const peers = new Map(joined.map(([layer, members]) => [layer, members.map(({ view }) => view)]));
  return packed.map((tensor) => (isQuantized(tensor) ? { ...tensor, peers: peers.get(fusedLayerOf(tensor)) } : tensor));
}

const escaped = (name: string): string => name.replace(/[^\w]/g, '\\$&');

/** Transformers and vLLM each wrap a multimodal model's parts in their own way, so those are named by patterns. */
function entryFor(tensor: TypedTensor): string {
  const module = moduleOf(tensor);
  const tower = isInTower(tensor) && /(?:^|\.)(visual|vision_\w+|audio_\w+|multi_modal_projector)\./.exec(tensor.name);
  if (tower) return `re:(.*\\.)?${tower[1]}(\\..*)?$`;
  const [, inner] = /(?:^|\.)language_model\.(?:model\.)?(.*)/.exec(module) ?? [];
  return inner === undefined ? module : `re:(.*\\.)?language_model\\.(model\\.)?${escaped(inner)}$`;
}

const HEAD = 'lm_head';

function configOf(type: CompressedType, floats: readonly TypedTensor[], quantized: readonly TypedTensor[]): object {
  const { format, group, inputActivations = null } = type;
  // To vLLM a head is no linear layer. One that is tied has no tensor, but is a linear layer to transformers.
  const heads = quantized.filter((tensor) => roleOfMatrix(tensor) === 'head');
  const tied = heads.some((tensor) => moduleOf(tensor).endsWith(HEAD)) ? [] : [HEAD];
  const weights = {
    num_bits: bitsOf(type),
    ...type.weights,
    group_size: group ?? null,
    symmetric: true,
    dynamic: false,
  };
  const targets = ['Linear', ...heads.map(entryFor)];
  return {
    quant_method: 'compressed-tensors',
    format,
    quantization_status: 'compressed',
    config_groups: {
      group_0: { targets, format, weights, input_activations: inputActivations, output_activations: null },
    },
    ignore: [...new Set([...floats.map(entryFor), ...tied])],
    kv_cache_scheme: null,
  };
}

function globalScaleWarnings(tensors: readonly TypedTensor[]): Warning[] {
  const message =
    "Transformers 5.17 passes over the global scales of NVFP4's experts, and then gives wrong results. vLLM applies them.";
  return warningIf(
    tensors.some((tensor) => isQuantized(tensor) && isExpert(tensor)),
    'nvfp4-experts',
    message,
  );
}

export function compressedQuantizer(type: CompressedType, model: ModelToWrite): Quantizer {
  const served = servedQuantizer(
    {
      label: 'compressed-tensors',
      dtypeFor: (floatType) => packedType(type.stem, floatType),
      misfitOf: (_, columns) => misfitOf(type, columns),
      config: (floats, quantized) => configOf(type, floats, quantized),
    },
    model,
  );
  if (type.scales !== 'E4M3') return served;
  const warnings: Quantizer['warnings'] = (tensors) => [...served.warnings(tensors), ...globalScaleWarnings(tensors)];
  return { ...served, withPeers: withSharedScales, warnings };
}
