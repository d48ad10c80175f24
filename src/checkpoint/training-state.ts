// What a trainer may save in place of a whole model: an adapter, a model with one unmerged, or weights never gathered.

import { type Warning, WeightsmithError } from '../errors.js';
import { architectureOfConfig } from '../models/index.js';
import type { Weight } from '../tensor/weight.js';
import { Config } from '../text/config.js';
import { describeTensors } from '../text/phrases.js';
import { type HfCheckpoint, locationOf } from './checkpoint.js';

type Weights = ReadonlyMap<string, Weight>;

export const ADAPTER_CONFIG_NAME = 'adapter_config.json';
/** PEFT's files, and mlx-lm's with its snapshots. */
export const ADAPTER_FILE = /^(adapter_model\.(safetensors|bin)|(\d+_)?adapters\.safetensors)$/;

/** The parameters of PEFT's methods, and of mlx-lm's LoRA. */
const ADAPTER_TENSOR =
  /\.(lora_(embedding_)?[AB]|lora_[ab]$|lora_magnitude_vector|ia3_l|(hada|lokr)_w[12]\w*|vera_lambda_[bd]|oft_[rR]|trainable_tokens_delta)(\.|$)/;
/** An adapter may hold a trained embedding or head, but not the matrix that it updates. */
function hasBase(weights: Weights, { name }: Weight): boolean {
  const module = name.slice(0, name.search(ADAPTER_TENSOR));
  const stems = [module, `${module}.base_layer`, `${module}.linear`];
  const isStored = stems.some((stem) => weights.has(`${stem}.weight`) || weights.has(`${stem}.qweight`));
  return isStored && /\.\d+\./.test(module);
}

const MATRIX = /(^|\.)(embed_tokens|wte|lm_head|([qkvo]|qkv|gate|up|gate_up|down)_proj)\.weight$/;
const FLAT_PARAMETER = /(^|\.)_?flat_param(_\d+)?$/;

export function adapterTensors(weights: Weights): Weight[] {
  return [...weights.values()].filter(({ name }) => ADAPTER_TENSOR.test(name));
}

/** True for an adapter without its base. */
export function isAdapter({ weights, files }: HfCheckpoint): boolean {
  const updates = adapterTensors(weights);
  if (updates.length > 0) return !updates.some((update) => hasBase(weights, update));
  return files.every(({ source }) => ADAPTER_FILE.test(source.name));
}

/** Some architectures have adapters as their own parts. Those lack the names that PEFT gives a model and an adapter. */
function mayOwnAdapters({ config, weights }: HfCheckpoint): boolean {
  if (!(config instanceof Config) || architectureOfConfig(config)) return false;
  return !adapterTensors(weights).some(({ name }) => /base_model\.model\.|\.default(\.|$)/.test(name));
}

function adapterFault(checkpoint: HfCheckpoint): WeightsmithError | undefined {
  if (mayOwnAdapters(checkpoint)) return undefined;
  const location = locationOf(checkpoint);
  if (isAdapter(checkpoint)) {
    const remedy = `To merge it, give the model that it was trained on as the source, and add --lora ${checkpoint.folder.location}`;
    const code = checkpoint.config ? 'missing-tensor' : 'unknown-architecture';
    return new WeightsmithError(code, `${location} is an adapter, not a whole model. ${remedy}`);
  }
  const updates = checkpoint.config ? adapterTensors(checkpoint.weights) : [];
  if (updates.length === 0) return undefined;
  const found = `${location} holds a model with an adapter that was never merged: ${describeTensors(updates)}`;
  const remedy = "Save it again after PEFT's merge_and_unload(), or save the adapter alone and pass it with --lora.";
  return new WeightsmithError(
    'unexpected-tensor',
    `${found}. Loaded as a plain model, it loses that training. ${remedy}`,
  );
}

/** ZeRO-3 leaves each parameter empty between uses, and FSDP leaves it flat. */
export function ungatheredFault(weights: Weights, location: string): WeightsmithError | undefined {
  const all = [...weights.values()];
  // A matrix with no rows, by contrast, is a layer that was pruned away.
  const empty = all.filter(({ name, shape }) => shape.join() === '0' && /\.(weight|bias)$/.test(name));
  const flat = all.filter(
    ({ name, shape, dtype }) =>
      FLAT_PARAMETER.test(name) ||
      (MATRIX.test(name) && shape.length === 1 && shape[0] !== 0 && /^B?F(16|32)$/.test(dtype)),
  );
  const found = [
    ...(empty.length > 0 ? [`no values in ${describeTensors(empty)}`] : []),
    ...(flat.length > 0 ? [`${describeTensors(flat)} flattened to one axis`] : []),
  ];
  if (found.length === 0) return undefined;
  const cause = 'That is what is saved when the weights are not gathered from the GPUs';
  const remedy =
    "After DeepSpeed's ZeRO-3, run the checkpoint's zero_to_fp32.py and use its result. After FSDP, save a full state dict.";
  return new WeightsmithError('bad-shape', `${location} has ${found.join(', and ')}. ${cause}. ${remedy}`);
}

/** Why the tensors are no model that could run, if a trainer's way of saving is the cause. */
export function trainingFault(checkpoint: HfCheckpoint): WeightsmithError | undefined {
  return ungatheredFault(checkpoint.weights, locationOf(checkpoint)) ?? adapterFault(checkpoint);
}

/** For a job within the dialect, where any bag of tensors converts. Only a model without its values is refused. */
export function checkTrainingState(checkpoint: HfCheckpoint): Warning[] {
  const fault = trainingFault(checkpoint);
  if (!fault) return [];
  if (fault.code !== 'bad-shape') return [{ code: 'unmerged-adapter', message: fault.message }];
  if (checkpoint.config instanceof Config) throw fault;
  return [{ code: 'ungathered-weights', message: fault.message }];
}
