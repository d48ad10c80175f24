import { MAX_TENSORS } from '../containers/stored-tensor.js';
import { WeightsmithError } from '../errors.js';
import { type Architecture, expertName, type FusedExperts, type TensorRule } from '../models/shared/architecture.js';
import { customClasses } from '../models/shared/config-keys.js';
import type { Dropped } from '../tensor/draft.js';
import type { Weight } from '../tensor/weight.js';
import { Config } from '../text/config.js';
import { limitExceeded } from '../text/limits.js';
import { counted, listSome } from '../text/phrases.js';
import { type Checkpoint, locationOf } from './checkpoint.js';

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

/** A stored name that is an absent one with more before it, or within it. */
function longerName({ weights }: Checkpoint, absent: string): string | undefined {
  const wanted = absent.replace(/^(model|transformer)\./, '').split('.');
  return [...weights.keys()].find((name) => {
    const shared = name.split('.').filter((segment) => wanted.includes(segment));
    return name !== absent && shared.join() === wanted.join() && !/(^|\.)(mtp|vis\w+)\./.test(name);
  });
}

export function missingTensors(
  checkpoint: Checkpoint,
  architecture: Architecture,
  names: readonly string[],
): WeightsmithError {
  const found = `${locationOf(checkpoint)} lacks ${counted(names.length, 'tensor')} that this ${architecture.label} model needs`;
  const longer = checkpoint.dialect === 'gguf' ? undefined : longerName(checkpoint, names[0] ?? '');
  const remedy = longer
    ? `It has ${longer}, so they seem to be stored under other names. Rename them with --map.`
    : 'Check that the download is complete, and that the config belongs to these weights.';
  return new WeightsmithError('missing-tensor', `${found}: ${listSome(names)}. ${remedy}`);
}

/** What a quantizer or an adapter keeps in a module, and without which the module's weight means something else. */
const COMPANION = /scale|zero|g_idx|absmax|quant|biases|SCB|codebook|lora|adapter|modules_to_save|weight_(mask|[gv])$/;

/** The tensors that cannot be passed over, with what to do about them. */
function indispensable(
  checkpoint: Checkpoint,
  architecture: Architecture,
  extras: readonly string[],
  matches: readonly Match[],
): { names: readonly string[]; remedy: string } {
  // llama.cpp refuses a file with a tensor too many.
  if (checkpoint.dialect === 'gguf') {
    return { names: extras, remedy: 'Check that its metadata belongs to these weights.' };
  }
  const [custom] = checkpoint.config instanceof Config ? customClasses(architecture, checkpoint.config) : [];
  if (custom) {
    return { names: extras, remedy: `Its own code (${custom}) may need them. If not, drop them with --map.` };
  }
  // transformers stacks all of a layer's experts, and so cannot pass over one.
  const stackOf = (name: string): string | undefined => /^.*\.experts\./.exec(name)?.[0];
  const stacks = new Set(matches.flatMap(({ weights }) => stackOf(weights[0]?.name ?? '') ?? []));
  const experts = extras.filter((name) => stacks.has(stackOf(name) ?? ''));
  if (experts.length > 0) return { names: experts, remedy: 'Check that the config belongs to these weights.' };

  const modules = new Set(matches.flatMap(({ weights }) => weights.map(({ name }) => name.replace(/\.weight$/, ''))));
  const isCompanion = (name: string): boolean => {
    const segments = name.split('.');
    const inner = segments.findIndex((_, length) => modules.has(segments.slice(0, length).join('.')));
    return inner > 0 && COMPANION.test(segments.slice(inner).join('.'));
  };
  const remedy =
    'They change the weight beside them. Check that the config names its quantization, and that adapters are merged.';
  return { names: extras.filter(isCompanion), remedy };
}

/** transformers loads a model in spite of tensors that it has no place for. */
function dropUnclaimed(
  checkpoint: Checkpoint,
  architecture: Architecture,
  unclaimed: Iterable<Weight>,
  matches: readonly Match[],
): Dropped[] {
  const dropped: Dropped[] = [];
  const extras: string[] = [];
  for (const { name } of unclaimed) {
    const drop = architecture.drops.find(({ pattern }) => pattern.test(name));
    if (drop) dropped.push({ name, reason: drop.reason });
    else extras.push(name);
  }
  if (extras.length === 0) return dropped;
  const { names, remedy } = indispensable(checkpoint, architecture, extras, matches);
  if (names.length > 0) {
    const found = `${locationOf(checkpoint)} has ${counted(names.length, 'tensor')} that this ${architecture.label} model has no place for`;
    throw new WeightsmithError('unexpected-tensor', `${found}: ${listSome(names)}. ${remedy}`);
  }
  const reasonFor = (name: string): string =>
    `config.json gives this ${architecture.label} model no ${name.endsWith('.bias') ? 'such biases' : 'place for them'}, so transformers passes over them too`;
  return [...dropped, ...extras.map((name) => ({ name, reason: reasonFor(name) }))];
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
  return { matches, dropped: dropUnclaimed(checkpoint, architecture, unclaimed, matches) };
}
