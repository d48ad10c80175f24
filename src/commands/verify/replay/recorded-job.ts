// Turns a receipt's command and options back into a job, and finds the input files that they name.
import fs from 'node:fs';
import path from 'node:path';
import { type Warning, WeightsmithError } from '../../../errors.js';
import type { MetadataChange } from '../../../formats/gguf/metadata-changes.js';
import { statIfPresent } from '../../../io/local.js';
import { staysInFolder } from '../../../io/source.js';
import { fileNameOf } from '../../../run/inputs.js';
import type { Declarations, OptionsOf } from '../../../run/options.js';
import type { StoredReceipt } from '../../../run/receipt-schema.js';
import type { WritingCommand, WritingCommands } from '../../shared/command.js';
import { RECORDED_EDIT } from '../../shared/options.js';
import { Corrections } from './history.js';

/** A remote adapter is recorded by its address, with the commit. */
const shortName = (target: string): string => fileNameOf(target.replace(/@[^/]*$|[\\/]+$/, '')) ?? target;

/** A folder, the folder that it lies in, or that of a file. */
function foldersBeside(target: string): string[] {
  if (target.includes('://')) return [];
  const parent = path.dirname(path.resolve(target));
  return statIfPresent(target)?.isDirectory() ? [parent, target] : [parent];
}

/** Finds the recipes, maps, adapters and importance matrices that receipts name. */
export class InputFinder {
  /** What was asked for and not found, each with its kind. */
  readonly lost = new Map<string, string>();
  readonly #given: readonly string[];
  readonly #used = new Set<string>();
  readonly #found = new Map<string, string>();
  readonly #folders: readonly string[];
  readonly #recorded: StoredReceipt['inputs'];

  constructor(given: readonly string[], beside: readonly string[], receipts: readonly StoredReceipt[]) {
    const absent = given.find((input) => !input.includes('://') && !fs.existsSync(input));
    if (absent !== undefined) throw new WeightsmithError('not-found', `${absent} does not exist. Check --input.`);
    this.#given = given;
    this.#folders = [...beside.flatMap(foldersBeside), '.'];
    this.#recorded = receipts.flatMap(({ inputs }) => inputs);
  }

  /** A receipt is data: no address or path in it is opened, only a plain name in the usual folders. */
  find(name: string, kind: string): string {
    const given = this.#given.find((input) => shortName(input) === shortName(name));
    if (given !== undefined) this.#used.add(given);
    const found = given ?? this.#found.get(name) ?? this.#search(name);
    if (found === undefined) this.lost.set(name, kind);
    else this.#found.set(name, found);
    return found ?? name;
  }

  /** Once all have been asked for: if one given file matches no name, it is taken for the one that is lost. */
  settleRenamed(): void {
    const spare = this.#given.filter((input) => !this.#used.has(input));
    const [name] = this.lost.keys();
    if (spare.length === 0) return;
    if (spare.length === 1 && this.lost.size === 1) this.standIn(name as string, spare[0] as string);
    else if (this.lost.size === 0) {
      const remedy = 'Give it the name that the receipt records, or leave it out.';
      throw new WeightsmithError('usage', `The receipt lacks no input that ${spare[0]} could be. ${remedy}`);
    }
  }

  standIn(name: string, file: string): void {
    this.#found.set(name, file);
    this.lost.delete(name);
  }

  checkNoneLost(): void {
    if (this.lost.size === 0) return;
    const lost = [...this.lost].map(([name, kind]) => `the ${kind} ${name}`).join(' and ');
    const remedy = 'Put each beside the output, beside the source or in the working folder, or name it with --input.';
    throw new WeightsmithError('not-found', `The replay needs ${lost}, which could not be found. ${remedy}`);
  }

  /** A changed input would otherwise pass for another source. */
  sizeWarnings(): Warning[] {
    return this.#recorded.flatMap(({ name, bytes }) => {
      const file = this.#found.get(name);
      const stats = file === undefined || file.includes('://') ? undefined : statIfPresent(file);
      if (!stats?.isFile() || Number(stats.size) === bytes) return [];
      return [
        { code: 'input-differs', message: `${file} has ${stats.size} bytes, where the receipt records ${bytes}.` },
      ];
    });
  }

  /** Of several with the name, one of the recorded size wins. */
  #search(name: string): string | undefined {
    if (!staysInFolder(name) || name.includes('/')) return undefined;
    const present = this.#folders.map((folder) => path.join(folder, name)).filter((file) => statIfPresent(file));
    const size = this.#recorded.find((input) => input.name === name)?.bytes;
    return present.find((file) => Number(statIfPresent(file)?.size) === size) ?? present[0];
  }
}

function badOption({ command }: StoredReceipt, name: string, expected: string): WeightsmithError {
  const found = `The receipt has a bad option of ${command}: ${name} (expected ${expected})`;
  return new WeightsmithError('bad-receipt', `${found}. Download or copy it again.`);
}

/** Only declared options are taken from a receipt, which are those that decide the output. */
function readOptions<Declared extends Declarations>(
  receipt: StoredReceipt,
  declared: Declared,
  finder: InputFinder,
): OptionsOf<Declared> {
  const options: Record<string, unknown> = {};
  for (const [name, { expected, accepts, recordedChoices, isRequired, renameFiles }] of Object.entries(declared)) {
    // JSON spells an infinite size as null.
    const value = receipt.options[name] ?? undefined;
    if (value === undefined && !isRequired) continue;
    if (!accepts(value)) throw badOption(receipt, name, expected);
    if (recordedChoices?.every((choice) => choice !== value)) {
      throw badOption(receipt, name, `one of ${recordedChoices.join(', ')}`);
    }
    options[name] = renameFiles ? renameFiles(value, (file, kind) => finder.find(file, kind)) : value;
  }
  return options as OptionsOf<Declared>;
}

/** Of a receipt of `meta`. */
export function recordedChanges(receipt: StoredReceipt, finder: InputFinder): readonly MetadataChange[] {
  const { changes } = readOptions(receipt, RECORDED_EDIT, finder);
  if (!new Corrections(receipt.weightsmithVersion).areAny) return changes;
  // Today's type for a key may not hold what an earlier release took. The replay compares no such value.
  return changes.map((change) => ('set' in change ? { type: 'string', ...change } : change));
}

export interface RecordedJob {
  readonly command: WritingCommand;
  readonly options: Readonly<Record<string, unknown>>;
}

export async function recordedJob(
  receipt: StoredReceipt,
  commands: WritingCommands,
  finder: InputFinder,
): Promise<RecordedJob> {
  const name = receipt.command;
  const command = Object.hasOwn(commands, name) ? await commands[name]?.() : undefined;
  if (!command) {
    const found = `The receipt is of the command "${name}", which this release cannot replay`;
    throw new WeightsmithError('unsupported', `${found}. Use weightsmith ${receipt.weightsmithVersion}.`);
  }
  const options =
    name === 'meta' ? { changes: recordedChanges(receipt, finder) } : readOptions(receipt, command.options, finder);
  return { command, options };
}
