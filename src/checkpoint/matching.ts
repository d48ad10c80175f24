import { MAX_TENSORS } from '../containers/stored-tensor.js';
import { WeightsmithError } from '../errors.js';
import { type Architecture, expertName, type FusedExperts, type TensorRule } from '../models/architecture.js';
import { limitExceeded } from '../text/limits.js';
import { counted, listSome } from '../text/phrases.js';
import { type Checkpoint, locationOf, type Weight } from './checkpoint.js';

export interface Dropped {
  readonly name: string;
  readonly reason: string;
}

/** A rule with what is stored for it. */
export interface Match {
  readonly rule: TensorRule;
  /** One, or one for each expert where they are stored apart. */
  readonly weights: readonly Weight[];
  /** Set where one weight holds all the experts. */
  readonly fused?: FusedExperts;
}

/** Finds a weight by a name in the table. */
export type Finder = (name: string) => Weight | undefined;

/** Hears of the tensors that are amiss, which are then no error. */
export type AmissListener = (missing: readonly string[], unexpected: readonly string[]) => void;

/** The names under which a rule's weights are expected, in the form in which they seem to be stored. */
function storedForm(rule: TensorRule, dialect: 'hf' | 'gguf', find: Finder): { names: string[]; fused?: FusedExperts } {
  const { experts } = rule;
  const spellings = dialect === 'hf' ? [rule.hf, ...(rule.aliases ?? [])] : [rule.gguf];
  if (!experts) return { names: [spellings.find(find) ?? rule[dialect]] };

  const stacked: FusedExperts = { name: rule.gguf, part: 0, parts: 1 };
  const forms = dialect === 'hf' ? experts.hf : [stacked, ...experts.gguf];
  const fused = forms.find(({ name }) => find(name));
  if (fused) return { names: [fused.name], fused };
  const pattern = spellings.find((spelling) => find(expertName(spelling, 0)));
  if (!pattern) return { names: [expertName(rule[dialect], 0)] };
  return { names: Array.from({ length: experts.count }, (_, expert) => expertName(pattern, expert)) };
}

export function missingTensors(
  checkpoint: Checkpoint,
  architecture: Architecture,
  names: readonly string[],
): WeightsmithError {
  const found = `${locationOf(checkpoint)} lacks ${counted(names.length, 'tensor')} that this ${architecture.label} model needs`;
  const remedy = 'Check that the download is complete, and that the config belongs to these weights.';
  return new WeightsmithError('missing-tensor', `${found}: ${listSome(names)}. ${remedy}`);
}

function dropUnclaimed(checkpoint: Checkpoint, architecture: Architecture, unclaimed: Iterable<Weight>): Dropped[] {
  const dropped: Dropped[] = [];
  const unexpected: string[] = [];
  for (const { name } of unclaimed) {
    const drop = architecture.drops.find(({ pattern }) => pattern.test(name));
    if (drop) dropped.push({ name, reason: drop.reason });
    else unexpected.push(name);
  }
  if (unexpected.length === 0) return dropped;
  const found = `${locationOf(checkpoint)} has ${counted(unexpected.length, 'tensor')} that this ${architecture.label} model has no place for`;
  const remedy = 'Check that the config belongs to these weights, and that adapters are merged.';
  throw new WeightsmithError('unexpected-tensor', `${found}: ${listSome(unexpected)}. ${remedy}`);
}

/** Accounts for every rule and every stored tensor, or says which are amiss. */
export function matchRules(
  checkpoint: Checkpoint,
  architecture: Architecture,
  rules: readonly TensorRule[],
  find: Finder,
  onAmiss?: AmissListener,
): { matches: Match[]; dropped: Dropped[] } {
  const unclaimed = new Set(checkpoint.weights.values());
  const matches: Match[] = [];
  const missing: string[] = [];
  for (const rule of rules) {
    // The table's prefixes and forms of experts cover mlx-lm's names too.
    const { names, fused } = storedForm(rule, checkpoint.dialect === 'gguf' ? 'gguf' : 'hf', find);
    const weights: Weight[] = [];
    for (const name of names) {
      const weight = find(name);
      // Only a fused tensor serves more than one rule.
      if (weight && (unclaimed.delete(weight) || fused)) weights.push(weight);
      else if (!rule.optional) missing.push(name);
    }
    if (missing.length > MAX_TENSORS) {
      const remedy = 'Check that it belongs to these weights.';
      throw limitExceeded(`The config of ${locationOf(checkpoint)}`, MAX_TENSORS, 'tensors', remedy);
    }
    if (weights.length > 0) matches.push({ rule, weights, fused });
  }
  if (onAmiss) {
    const isUnexpected = (name: string): boolean => !architecture.drops.some(({ pattern }) => pattern.test(name));
    onAmiss(missing, [...unclaimed].map(({ name }) => name).filter(isUnexpected));
    return { matches, dropped: [] };
  }
  if (missing.length > 0) throw missingTensors(checkpoint, architecture, missing);
  return { matches, dropped: dropUnclaimed(checkpoint, architecture, unclaimed) };
}
