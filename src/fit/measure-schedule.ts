// Decides which tensors the next trial quantizes.
import { groupBy } from '../group-by.js';
import { groupOf, type Outline, type Scope } from './prior-groups.js';

export interface Probed {
  readonly name: string;
  readonly bytes: number;
}

interface Probe extends Scope {
  readonly names: readonly string[];
}

interface RoleProbes {
  readonly whole: Probe;
  /** The same tensors, by depth. */
  readonly parts: readonly Probe[];
}

/** The roles with most bytes come first, since most of the budget hangs on them. */
export function probesOf(tensors: readonly Probed[], outline: Outline): RoleProbes[] {
  const grouped = tensors.map((tensor) => ({ ...tensor, ...groupOf(tensor.name, outline) }));
  const bytesOf = (members: readonly Probed[]): number => members.reduce((sum, { bytes }) => sum + bytes, 0);
  const namesOf = (members: readonly Probed[]): string[] => members.map(({ name }) => name);
  const roles = [...groupBy(grouped, ({ role }) => role).values()].sort((a, b) => bytesOf(b) - bytesOf(a));
  return roles.map((members) => {
    const { role } = members[0];
    const whole = { role, third: undefined, names: namesOf(members) };
    const thirds = [...groupBy(members, ({ third }) => String(third)).values()];
    return { whole, parts: thirds.map((some) => ({ role, third: some[0].third, names: namesOf(some) })) };
  });
}

/**
 * Every role gets a trial before any gets more: one is split by depth only if that leaves a trial for each of the others.
 *
 * @param affordable How many more trials there is time for.
 */
export function nextProbe(roles: readonly RoleProbes[], done: readonly Scope[], affordable: number): Probe | undefined {
  if (affordable < 1) return undefined;
  const isDone = (probe: Probe): boolean =>
    done.some(({ role, third }) => role === probe.role && third === probe.third);
  const untouched = roles.filter(({ whole }) => !done.some(({ role }) => role === whole.role));
  for (const entry of roles) {
    const missing = entry.parts.filter((part) => !isDone(part));
    const others = untouched.filter((other) => other !== entry).length;
    if (missing.length > 0 && missing.length + others <= affordable) return missing[0];
    if (untouched.includes(entry)) return missing.length === 1 ? missing[0] : entry.whole;
  }
  return undefined;
}
