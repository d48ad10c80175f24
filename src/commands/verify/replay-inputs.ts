// Finds the recipes, maps, adapters and importance matrices that a receipt names.
import fs from 'node:fs';
import path from 'node:path';
import { type Warning, WeightsmithError } from '../../errors.js';
import { statIfPresent } from '../../io/local.js';
import { staysInFolder } from '../../io/source.js';
import { fileNameOf } from '../../run/inputs.js';
import type { StoredReceipt } from '../../run/receipt-schema.js';

/** A remote adapter is recorded by its address, with the commit. */
const shortName = (target: string): string => fileNameOf(target.replace(/@[^/]*$|[\\/]+$/, '')) ?? target;

/** A folder, the folder that it lies in, or that of a file. */
function foldersBeside(target: string): string[] {
  if (target.includes('://')) return [];
  const parent = path.dirname(path.resolve(target));
  return statIfPresent(target)?.isDirectory() ? [parent, target] : [parent];
}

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
