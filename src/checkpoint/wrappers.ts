// A model that is saved from inside torch.compile, DDP, FSDP or PEFT has their wrappers' attributes in its names.
import { architectureOfConfig, declaredType } from '../models/index.js';
import type { Weight } from '../tensor/weight.js';
import { Config } from '../text/config.js';
import { counted, listSome } from '../text/phrases.js';
import type { Checkpoint, HfCheckpoint } from './checkpoint.js';
import { adapterTensors } from './training-state.js';
import { findHead, findMappedWeight } from './tying.js';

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
export function weightsAsStored(checkpoint: Checkpoint): ReadonlyMap<string, Weight> {
  const storedNames = checkpoint.wrapping?.storedNames;
  if (!storedNames) return checkpoint.weights;
  const weights = [...checkpoint.weights.values()].map((weight) => ({
    ...weight,
    name: storedNames.get(weight.name) ?? weight.name,
  }));
  return new Map(weights.map((weight) => [weight.name, weight]));
}

/** A map works on the stored names, and may have left the source's wrappers in them. */
export function unwrappedAgain(mapped: Checkpoint): Checkpoint {
  if (!mapped.wrapping) return mapped;
  return { ...mapped, weights: renamed(mapped.weights, mapped.wrapping.pattern)?.weights ?? mapped.weights };
}
