import type { Verification } from '../commands/verify/index.js';
import { groupBy } from '../group-by.js';
import { counted } from '../text/phrases.js';
import { type Paint, plainText, sections, table } from './terminal.js';

/** Of one code in one check. A wrong config can make thousands. */
const MOST_ALIKE = 50;

function findingLines({ findings }: Verification, paint: Paint): string[] {
  return [...groupBy(findings, ({ check, code }) => `${check} ${code}`).values()].flatMap((alike) => {
    const lines = alike
      .slice(0, MOST_ALIKE)
      .map(({ code, message }) => `${paint('red', `[${code}]`)} ${plainText(message)}`);
    const rest = alike.length - lines.length;
    return rest > 0 ? [...lines, `And ${rest} more of this kind, which --json lists.`] : lines;
  });
}

function verdict({ model, ok, findings }: Verification, paint: Paint): string {
  const name = plainText(model);
  return ok ? `No fault was found in ${name}.` : paint('red', `${name} has ${counted(findings.length, 'finding')}.`);
}

export function verificationReport(verification: Verification, paint: Paint): string {
  const rows = verification.checks.map(({ name, status, detail }) => [name, status, detail]);
  const checks = table([{ title: 'Check' }, { title: 'Result' }, { title: 'Detail' }], rows, paint);
  return sections(checks, findingLines(verification, paint), [verdict(verification, paint)]);
}
