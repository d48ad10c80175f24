// Finds each tensor's rule, and accounts for the rules that win none.
import type { Warning } from '../errors.js';
import { encodingOf } from '../tensor/encoding.js';
import type { TensorInfo } from '../tensor/weight.js';
import { nearest, segmentRuns } from '../text/nearest.js';
import { listSome } from '../text/phrases.js';
import { badRecipe, comparedName, describeRule, type Rule, type RuleList } from './rules.js';

interface Assignment {
  /** The rule that wins each tensor that any matches. */
  readonly ruleOf: ReadonlyMap<string, Rule>;
  readonly warnings: readonly Warning[];
}

/** Finding the nearest name takes a pass over them all. */
const MOST_SUGGESTIONS = 10;

function idleMessage(rule: Rule, names: readonly string[]): string {
  const plain = rule.pattern.replace(/[\\^$]/g, '');
  const closest = nearest(plain, names, segmentRuns);
  return `${describeRule(rule)} matches no tensor.${closest === undefined ? '' : ` The nearest is ${closest}.`}`;
}

function shadowedWarning(rule: Rule, name: string, winner: Rule): Warning {
  const effect = winner.type === rule.type ? 'with the same type' : `and makes it ${winner.type}`;
  const message = `${describeRule(rule)} never applies: ${describeRule(winner)} takes ${name} first, ${effect}.`;
  return { code: 'shadowed-rule', message };
}

/** A search for `output\.weight` also finds `attn_output.weight`, which its author rarely means. */
function overreachWarnings(rule: Rule, taken: readonly string[]): Warning[] {
  const meant = rule.pattern.replaceAll('\\', '').toLowerCase();
  if (taken.length < 2 || !taken.includes(meant)) return [];
  const others = listSome(taken.filter((name) => name !== meant));
  const message = `${describeRule(rule)} also takes ${others}. Put ^ before it and $ after it to mean ${meant} alone.`;
  return [{ code: 'broad-rule', message }];
}

/** Gives the first rule that matches a name. A recipe may have a rule for each tensor, so exact names are looked up. */
function ruleFinder({ reading, rules }: RuleList): (name: string) => Rule | undefined {
  const patterns: Rule[] = [];
  const exact = new Map<string, { rule: Rule; patternsBefore: number }>();
  for (const rule of rules) {
    if (rule.exactName === undefined) patterns.push(rule);
    else if (!exact.has(rule.exactName)) exact.set(rule.exactName, { rule, patternsBefore: patterns.length });
  }
  return (name) => {
    const own = exact.get(comparedName(name, reading));
    const earlier = own ? patterns.slice(0, own.patternsBefore) : patterns;
    return earlier.find(({ matches }) => matches(name)) ?? own?.rule;
  };
}

/** Finds each tensor's rule, and accounts for every rule that wins none. */
export function assignRules(list: RuleList, names: readonly string[]): Assignment {
  const { reading, rules } = list;
  const findRule = ruleFinder(list);
  const ruleOf = new Map<string, Rule>();
  const takenBy = new Map(rules.map((rule): [Rule, string[]] => [rule, []]));
  for (const name of names) {
    const rule = findRule(name);
    if (!rule) continue;
    ruleOf.set(name, rule);
    takenBy.get(rule)?.push(name);
  }

  const ruled = [...ruleOf.keys()];
  const byExactName = new Map(ruled.map((name) => [comparedName(name, reading), name]));
  const warnings: Warning[] = [];
  let idleRules = 0;
  for (const [rule, taken] of takenBy) {
    if (reading === 'search') warnings.push(...overreachWarnings(rule, taken));
    if (taken.length > 0) continue;
    const name = rule.exactName === undefined ? ruled.find(rule.matches) : byExactName.get(rule.exactName);
    const winner = name === undefined ? undefined : ruleOf.get(name);
    if (name !== undefined && winner) warnings.push(shadowedWarning(rule, name, winner));
    else if (reading === 'search')
      warnings.push({ code: 'idle-rule', message: idleMessage(rule, idleRules++ < MOST_SUGGESTIONS ? names : []) });
    else throw badRecipe(`${idleMessage(rule, names)} A pattern must cover whole parts of a name, between dots.`);
  }
  return { ruleOf, warnings };
}

/** Why a tensor cannot take a type, in words that follow a rule's name. Undefined if it can. */
type Obstacle<Tensor> = (tensor: Tensor, type: string) => string | undefined;

/** The obstacle in every format: integers hold indices or masks, and are never cast. Bare FP8 is cast only in a GGUF. */
function integerObstacle({ name, dtype }: TensorInfo, type: string, castsFp8: boolean): string | undefined {
  const { kind, decodes } = encodingOf(dtype);
  if (type === dtype || kind !== 'opaque' || (decodes && castsFp8)) return undefined;
  return `matches only tensors that cannot be cast, such as ${name}, which is ${dtype}. Remove the rule.`;
}

/** As `assignRules`, but a rule passes over the tensors that cannot take its type, unless it matches no other. */
export function assignFittingRules<Tensor extends TensorInfo>(
  list: RuleList,
  tensors: readonly Tensor[],
  formatObstacle: Obstacle<Tensor>,
  { castsFp8 = false } = {},
): Assignment {
  const obstacleTo: Obstacle<Tensor> = (tensor, type) =>
    integerObstacle(tensor, type, castsFp8) ?? formatObstacle(tensor, type);
  const names = tensors.map(({ name }) => name);
  const { ruleOf: winners, warnings } = assignRules(list, names);
  const ruleOf = new Map<string, Rule>();
  const thwarted = new Map<Rule, string>();
  for (const tensor of tensors) {
    const rule = winners.get(tensor.name);
    if (!rule) continue;
    const obstacle = obstacleTo(tensor, rule.type);
    if (obstacle === undefined) ruleOf.set(tensor.name, rule);
    else if (!thwarted.has(rule)) thwarted.set(rule, obstacle);
  }
  for (const rule of ruleOf.values()) thwarted.delete(rule);
  const shadowed = [...thwarted].map(([rule, obstacle]) => {
    const taken = tensors.find((tensor) => rule.matches(tensor.name) && obstacleTo(tensor, rule.type) === undefined);
    if (taken) return shadowedWarning(rule, taken.name, winners.get(taken.name) as Rule);
    throw badRecipe(`${describeRule(rule)} ${obstacle}`);
  });
  return { ruleOf, warnings: [...warnings, ...shadowed] };
}
