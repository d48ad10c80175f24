// An option is declared once. Its TypeScript type, its flag, the check of what a JavaScript program passes, what a
// receipt records and how a replay reads that all follow. `--help` loads this file, so it must stay light.
import type { Progress } from '../engine/feed.js';
import { type Warning, WeightsmithError } from '../errors.js';
import type { JobPart } from '../plan/parts.js';
import { isJsonObject } from '../text/json.js';
import { parseSize } from '../text/limits.js';

export interface Flag<Value> {
  /** As `--help` shows it: `--fit <size>`. */
  readonly usage: string;
  readonly help: string;
  /** The only words that it takes, which `--help` lists. */
  readonly choices?: readonly string[];
  /** `earlier` is what the option had before, for a flag that may be repeated. */
  parse?(text: string, earlier: Value | undefined): Value;
}

/** Gives the name to use for a file that an option names. `kind` is what messages call it. */
type FileRenamer = (file: string, kind: string) => string;

export interface OptionDeclaration<Value> {
  /** Ends the sentence "The option must be …". */
  readonly expected: string;
  /** Checks the kind of a value. Its range is the command's to check. */
  accepts(value: unknown): boolean;
  /** None, if only the library has the option. */
  readonly flags: readonly Flag<Value>[];
  /** The only values that a receipt may hold. */
  readonly recordedChoices?: readonly string[];
  readonly isRequired?: true;
  /** For an option that names input files. A receipt records their bare names, and a replay finds them again. */
  renameFiles?(value: Value, rename: FileRenamer): Value;
}

/** By name, in the order of `--help`. */
export type Declarations = Readonly<Record<string, OptionDeclaration<unknown>>>;

type ValueOf<Declaration> = Declaration extends OptionDeclaration<infer Value> ? Value : never;
type Needed = { readonly isRequired: true };

/** The type of the options that are declared, with the declarations' doc comments. */
export type OptionsOf<Declared> = {
  readonly [Name in keyof Declared as Declared[Name] extends Needed ? Name : never]: ValueOf<Declared[Name]>;
} & {
  readonly [Name in keyof Declared as Declared[Name] extends Needed ? never : Name]?: ValueOf<Declared[Name]>;
};

type Kind = Pick<OptionDeclaration<unknown>, 'expected' | 'accepts'>;

export function listOf(expected: string, accepts: Kind['accepts']): Kind {
  return { expected, accepts: (value) => Array.isArray(value) && [...value].every(accepts) };
}

export const TEXT: Kind = { expected: 'a string', accepts: (value) => typeof value === 'string' };
export const TEXTS = listOf('a list of strings', TEXT.accepts);
export const NUMBER: Kind = { expected: 'a number', accepts: (value) => typeof value === 'number' };
const BOOLEAN: Kind = { expected: 'true or false', accepts: (value) => typeof value === 'boolean' };
const FUNCTION: Kind = { expected: 'a function', accepts: (value) => typeof value === 'function' };

/** An option of any kind. The functions below are short for the usual ones. */
export function option<Value>(kind: Kind, ...flags: Flag<Value>[]): OptionDeclaration<Value> {
  return { ...kind, flags };
}

export function required<Value>(declaration: OptionDeclaration<Value>): OptionDeclaration<Value> & Needed {
  return { ...declaration, isRequired: true };
}

/** A flag that begins with `--no-` gives false. */
export function toggle(usage: string, help: string): OptionDeclaration<boolean> {
  return option(BOOLEAN, { usage, help });
}

export function text(usage: string, help: string): OptionDeclaration<string> {
  return option(TEXT, { usage, help });
}

export function oneOf<const Word extends string>(words: readonly Word[], flag: Flag<Word>): OptionDeclaration<Word> {
  return { ...option(TEXT, flag), recordedChoices: words };
}

export function repeated(usage: string, help: string): OptionDeclaration<readonly string[]> {
  return option<readonly string[]>(TEXTS, {
    usage,
    help: `${help}; may be repeated`,
    parse: (word, earlier = []) => [...earlier, word],
  });
}

export function inputFile(kind: string, usage: string, help: string): OptionDeclaration<string> {
  return { ...text(usage, help), renameFiles: (file, rename) => rename(file, kind) };
}

const flagName = (usage: string): string => usage.replace(/ .*/, '');

/** Bytes, which the flag takes with a unit. */
export function size(usage: string, help: string): OptionDeclaration<number> {
  return option(NUMBER, { usage, help, parse: (word) => parseSize(word, flagName(usage)) });
}

/** `form` is how the flag's number may be written, and `expected` says that in words. */
export function numeric(form: RegExp, expected: string, usage: string, help: string): OptionDeclaration<number> {
  const parse = (word: string): number => {
    if (form.test(word)) return Number(word);
    throw new WeightsmithError('usage', `${flagName(usage)} takes ${expected}, not "${word}".`);
  };
  return option(NUMBER, { usage, help, parse });
}

export function wholeNumber(usage: string, help: string): OptionDeclaration<number> {
  return numeric(/^\d+$/, 'a whole number', usage, help);
}

/** None of these decides the output, so a receipt records none. */
export const JOB_OPTIONS = {
  /** Worker threads. By default, one for each core, as far as a container's memory has room. */
  threads: wholeNumber('--threads <n>', 'worker threads, of about 15 MiB each (default: one for each core)'),
  /** Bytes of memory to stay within, by using fewer threads. */
  memory: size('--memory <size>', 'stay within this much memory, by using fewer threads'),
  /** Aborting stops the job, which rejects with the code `interrupted`. A writing job can then be resumed. */
  signal: option<AbortSignal>({
    expected: 'an AbortSignal',
    accepts: (signal) => isJsonObject(signal) && typeof signal.addEventListener === 'function',
  }),
  onProgress: option<(progress: Progress) => void>(FUNCTION),
  /** Hears each warning as it arises. The result lists them all too. */
  onWarning: option<(warning: Warning) => void>(FUNCTION),
};

function parsePart(word: string): JobPart {
  const [, index, count] = /^(\d+)\/(\d+)$/.exec(word) ?? [];
  if (count === undefined) throw new WeightsmithError('usage', `--part takes I/N, such as 1/4, not "${word}".`);
  return { index: Number(index), count: Number(count) };
}

/** Nor do these. */
export const WRITE_OPTIONS = {
  /** Plan and check, but write nothing. */
  dryRun: toggle('--dry-run', 'show the plan with exact sizes, and write nothing'),
  /** Replace an existing destination. */
  force: toggle('--force', 'replace an existing destination'),
  ...JOB_OPTIONS,
  /** Write only this part's files, for `join` to publish. */
  part: option<JobPart>(
    {
      expected: 'an object such as { index: 1, count: 4 }',
      accepts: (part) => isJsonObject(part) && NUMBER.accepts(part.index) && NUMBER.accepts(part.count),
    },
    { usage: '--part <I/N>', help: "write only this part's files, for `join` to publish", parse: parsePart },
  ),
};

/** What was passed, for a message. A string may hold a password, so it is not repeated. */
function kindOfValue(value: unknown): string {
  if (value === null || value === undefined) return String(value);
  if (Array.isArray(value)) return 'this list';
  return typeof value === 'object' ? 'this object' : `a ${typeof value}`;
}

/** A JavaScript program may pass anything. `null` stands for an absent option, and undeclared ones are left alone. */
export function checkOptionKinds(options: unknown, declared: Declarations): void {
  if (!isJsonObject(options)) {
    const message = `The options must be an object, such as { type: 'q4_k_m' }, not ${kindOfValue(options)}.`;
    throw new WeightsmithError('usage', message);
  }
  for (const [name, { accepts, expected }] of Object.entries(declared)) {
    const value = options[name];
    if (value === undefined || value === null || accepts(value)) continue;
    throw new WeightsmithError('usage', `The option ${name} must be ${expected}, not ${kindOfValue(value)}.`);
  }
}

/** Leaves out the others. The order stays that in which they were given. */
export function declaredOptions<Declared extends Declarations>(
  options: object,
  declared: Declared,
): OptionsOf<Declared> {
  const entries = Object.entries(options).filter(([name]) => Object.hasOwn(declared, name));
  return Object.fromEntries(entries) as OptionsOf<Declared>;
}
