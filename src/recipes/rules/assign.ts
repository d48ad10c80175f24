import { type Warning, WeightsmithError } from '../../errors.js';
import { nearest, segmentRuns } from '../../text/nearest.js';
import { listSome } from '../../text/phrases.js';
import { describeRule, type Rule, type RuleList } from './parse.js';

export interface Assignment {
  /** The rule that wins each tensor that any matches. */
  readonly ruleOf: ReadonlyMap<string, Rule>;
  readonly warnings: readonly Warning[];
}

function idleMessage(rule: Rule, names: readonly string[]): string {
  const plain = rule.pattern.replace(/[\\^$]/g, '');
  const closest = nearest(plain, names, segmentRuns);
  return `${describeRule(rule)} matches no tensor.${closest === undefined ? '' : ` The nearest is ${closest}.`}`;
}

function shadowedWarning(rule: Rule, name: string, winner: Rule): Warning {
  const effect = winner.type === rule.type ? 'with the same type' : `and makes it ${winner.type}`;
  return {
    code: 'shadowed-rule',
    message: `${describeRule(rule)} never applies: ${describeRule(winner)} takes ${name} first, ${effect}.`,
  };
}

/** A search for `output\.weight` also finds `attn_output.weight`, which its author rarely means. */
function overreachWarnings(rule: Rule, taken: readonly string[]): Warning[] {
  const meant = rule.pattern.replaceAll('\\', '').toLowerCase();
  if (taken.length < 2 || !taken.includes(meant)) return [];
  const others = listSome(taken.filter((name) => name !== meant));
  return [
    {
      code: 'broad-rule',
      message: `${describeRule(rule)} also takes ${others}. Put ^ before it and $ after it to mean ${meant} alone.`,
    },
  ];
}

/** Finds each tensor's rule, and accounts for every rule that wins none. */
export function assignRules({ reading, rules }: RuleList, names: readonly string[]): Assignment {
  const ruleOf = new Map<string, Rule>();
  const takenBy = new Map(rules.map((rule): [Rule, string[]] => [rule, []]));
  for (const name of names) {
    const rule = rules.find(({ matches }) => matches(name));
    if (!rule) continue;
    ruleOf.set(name, rule);
    takenBy.get(rule)?.push(name);
  }

  const warnings: Warning[] = [];
  for (const [rule, taken] of takenBy) {
    if (reading === 'search') warnings.push(...overreachWarnings(rule, taken));
    if (taken.length > 0) continue;
    const [name, winner] = [...ruleOf].find(([each]) => rule.matches(each)) ?? [];
    if (name !== undefined && winner) warnings.push(shadowedWarning(rule, name, winner));
    else if (reading === 'search') warnings.push({ code: 'idle-rule', message: idleMessage(rule, names) });
    else
      throw new WeightsmithError(
        'bad-recipe',
        `${idleMessage(rule, names)} A pattern must cover whole parts of a name, between dots.`,
      );
  }
  return { ruleOf, warnings };
}
