// What a trainer may save in place of a plain model: an adapter, a model with one unmerged, weights never gathered, or
// names that still hold the wrappers of torch.compile, DDP, FSDP or PEFT.
import { type Warning, WeightsmithError } from '../errors.js';
import { architectureOfConfig, declaredType } from '../models/index.js';
import type { Weight } from '../tensor/weight.js';
import { Config } from '../text/config.js';
import { counted, describeTensors, listSome } from '../text/phrases.js';
import { type Checkpoint, type HfCheckpoint, locationOf } from './checkpoint.js';
import { findHead, findMappedWeight } from './tying.js';

type Weights = ReadonlyMap<string, Weight>;

export const ADAPTER_CONFIG_NAME = 'adapter_config.json';
/** PEFT's files, and mlx-lm's with its snapshots. */
export const ADAPTER_FILE = /^(adapter_model\.(safetensors|bin)|(\d+_)?adapters\.safetensors)$/;

/** The parameters of PEFT's methods, and of mlx-lm's LoRA. */
const ADAPTER_TENSOR =
  /\.(lora_(embedding_)?[AB]|lora_[ab]$|lora_magnitude_vector|ia3_l|(hada|lokr)_w[12]\w*|vera_lambda_[bd]|oft_[rR]|trainable_tokens_delta)(\.|$)/;

const moduleOf = (name: string): string => name.slice(0, name.search(ADAPTER_TENSOR));

/** An adapter may hold a trained embedding or head, but not the matrix that it updates. */
function hasBase(weights: Weights, { name }: Weight): boolean {
  const module = moduleOf(name);
  const stems = [module, `${module}.base_layer`, `${module}.linear`];
  const isStored = stems.some((stem) => weights.has(`${stem}.weight`) || weights.has(`${stem}.qweight`));
  return isStored && /\.\d+\./.test(module);
}

const MATRIX = /(^|\.)(embed_tokens|wte|lm_head|([qkvo]|qkv|gate|up|gate_up|down)_proj)\.weight$/;
const FLAT_PARAMETER = /(^|\.)_?flat_param(_\d+)?$/;

function adapterTensors(weights: Weights): Weight[] {
  return [...weights.values()].filter(({ name }) => ADAPTER_TENSOR.test(name));
}

/** The module of each of an adapter's own tensors. */
export function adapterModules(weights: Weights): string[] {
  return adapterTensors(weights).map(({ name }) => moduleOf(name));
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

type Named = Pick<HfCheckpoint, 'config' | 'weights' | 'warnings' | 'wrapping'>;

const PRIVATE = '_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module|_fpw_module|_forward_module';
const LEADING = `^(?:(?:${PRIVATE}|module|base_model\\.model)\\.)+`;
/** A model without a table may call a part of its own `module`, so that name counts only before all of them. */
const PATTERNS = {
  anywhere: new RegExp(`${LEADING}|(?<=\\.)(?:${PRIVATE}|module)\\.`, 'g'),
  leading: new RegExp(`${LEADING}|(?<=\\.)(?:${PRIVATE})\\.`, 'g'),
  private: new RegExp(`(?<=^|\\.)(?:${PRIVATE})\\.`, 'g'),
};

/** For an adapter, whose names are checked against its base. */
export const withoutWrappers = (name: string): string => name.replace(PATTERNS.leading, '');

/** `storedNames` is by the new names. Undefined if nothing changes, or two tensors would have one name. */
function renamed(weights: ReadonlyMap<string, Weight>, pattern: RegExp) {
  const storedNames = new Map<string, string>();
  const unwrapped = new Map<string, Weight>();
  for (const weight of weights.values()) {
    const name = weight.name.replace(pattern, '');
    if (name !== weight.name) storedNames.set(name, weight.name);
    unwrapped.set(name, name === weight.name ? weight : { ...weight, name });
  }
  return storedNames.size > 0 && unwrapped.size === weights.size ? { weights: unwrapped, storedNames } : undefined;
}

/** Gives the weights the names that transformers looks for, where the config says that they are a model of its. */
export function unwrapped<Contents extends Named>(contents: Contents): Contents {
  const { config, weights } = contents;
  if (!(config instanceof Config) || declaredType(config) === undefined) return contents;
  const architecture = architectureOfConfig(config);
  const names = [...weights.keys()];
  const withoutTable = names.every((name) => name.search(PATTERNS.leading) === 0) ? PATTERNS.leading : PATTERNS.private;
  const pattern = architecture ? PATTERNS.anywhere : withoutTable;
  const found = renamed(weights, pattern);
  // Under the true names, transformers would load an unmerged model and pass over its update.
  if (!found || adapterTensors(weights).length > 0) return contents;
  if (architecture) {
    const embedding = findMappedWeight(architecture, found.weights, architecture.text.embedding);
    if (!embedding && !findHead(architecture, found.weights)) return contents;
  }

  const { storedNames } = found;
  const wrappers = new Set([...storedNames.values()].flatMap((name) => name.match(pattern) ?? []));
  const message = `A trainer left ${listSome([...wrappers], 8)} in the names of ${counted(storedNames.size, 'tensor')}, which transformers would not find. The model is read without that, but maps and audits see the names as stored.`;
  return {
    ...contents,
    weights: found.weights,
    wrapping: { pattern, storedNames },
    warnings: [...contents.warnings, { code: 'wrapped-names', message }],
  };
}

/** The weights under the names that their files give them. */
export function weightsAsStored({ weights, wrapping }: Checkpoint): ReadonlyMap<string, Weight> {
  if (!wrapping) return weights;
  const stored = [...weights].map(([name, weight]) => ({ ...weight, name: wrapping.storedNames.get(name) ?? name }));
  return new Map(stored.map((weight) => [weight.name, weight]));
}

/** A map works on the stored names, and may have left the source's wrappers in them. */
export function unwrappedAgain(mapped: Checkpoint): Checkpoint {
  if (!mapped.wrapping) return mapped;
  return { ...mapped, weights: renamed(mapped.weights, mapped.wrapping.pattern)?.weights ?? mapped.weights };
}
