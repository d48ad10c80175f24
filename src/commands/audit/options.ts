import { WeightsmithError } from '../../errors.js';
import type { JobOptions } from '../../run/job.js';
import { type OptionsOf, option, text } from '../../run/options.js';
import { isJsonObject } from '../../text/json.js';

type Notes = Readonly<Record<string, string>>;

function withNote(note: string, notes: Notes = {}): Notes {
  const [, key, value = ''] = /^\s*([^=]*[^=\s])\s*=(.*)$/s.exec(note) ?? [];
  if (key === undefined) throw new WeightsmithError('usage', `--note takes KEY=VALUE, not "${note}".`);
  if (Object.hasOwn(notes, key)) throw new WeightsmithError('usage', `--note ${key} is given twice.`);
  return { ...notes, [key]: value.trim() };
}

export const AUDIT_OPTIONS = {
  /** A checkpoint, local or remote, or the JSON file of an earlier audit. By default, the mapped source itself. */
  against: text(
    '--against <target>',
    'a model like SRC, or the JSON of an earlier audit (default: the mapped SRC itself)',
  ),
  /** A YAML file of steps to apply to the source first. */
  map: text('--map <file>', 'a YAML file of steps to apply to SRC first'),
  /** Further keys for the result. They cannot replace a finding. */
  notes: option<Notes>(
    { expected: 'an object of keys and their text', accepts: isJsonObject },
    { usage: '--note <key=value>', help: 'add a key to the JSON; may be repeated', parse: withNote },
  ),
};

export interface AuditOptions extends OptionsOf<typeof AUDIT_OPTIONS>, Pick<JobOptions, 'signal' | 'onWarning'> {}
