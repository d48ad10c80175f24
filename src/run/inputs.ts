// The files that a job reads besides the model. Like the model, each may be local or remote.
import fs from 'node:fs';
import path from 'node:path';
import { WeightsmithError } from '../errors.js';
import { statIfPresent } from '../io/local.js';
import { type OpenOptions, openLocation } from '../io/location.js';
import { type Folder, type Location, readWhole, type Source } from '../io/source.js';
import { type ImportanceMatrix, readImportanceMatrix } from '../recipes/importance.js';
import { parseRules, type Reading, type Rule, type RuleList } from '../recipes/rules.js';
import { decodeText, isLfsPointer, lfsPointerError } from '../text/decode.js';

/** Keeps its files open until the job ends, so that the destination can be checked against them. */
export class ExtraInputs {
  readonly sources: Source[] = [];
  readonly #folders: Folder[] = [];
  readonly #options: OpenOptions;

  constructor(options: OpenOptions) {
    this.#options = options;
  }

  async text(target: string): Promise<{ name: string; text: string }> {
    // As from a shell's `<(…)` or /dev/stdin, which can be read only once and from the start.
    if (!target.includes('://') && statIfPresent(target)?.isFIFO()) {
      return { name: path.basename(target), text: decodeText(await fs.promises.readFile(target)) };
    }
    const source = await this.#open(target);
    const bytes = await readWhole(source);
    if (isLfsPointer(bytes)) throw lfsPointerError([source.location]);
    return { name: source.name, text: decodeText(bytes) };
  }

  async rules(target: string, reading: Reading): Promise<Rule[]> {
    const { name, text } = await this.text(target);
    const rules = await parseRules(text, reading, name);
    if (rules.length === 0) {
      const message = `${name} has no rules, so it changes no tensor's type. Write pattern=type on each line, as in attn_v=q8_0.`;
      this.#options.warn({ code: 'empty-rules', message });
    }
    return rules;
  }

  /** Undefined where no file is named. */
  async recipe(target: string | undefined, reading: Reading = 'segments'): Promise<RuleList | undefined> {
    return target === undefined ? undefined : { reading, rules: await this.rules(target, reading) };
  }

  async importanceMatrix(target: string | undefined): Promise<ImportanceMatrix | undefined> {
    return target === undefined ? undefined : readImportanceMatrix(await this.#open(target), this.#options.signal);
  }

  /** Stays open until the job ends. The caller adds any input that it reads there to `sources`. */
  async location(target: string): Promise<Location> {
    const location = await openLocation(target, this.#options);
    this.#folders.push(location.folder);
    return location;
  }

  async close(): Promise<void> {
    for (const folder of this.#folders) await folder.close();
  }

  async #open(target: string): Promise<Source> {
    const { folder, file } = await this.location(target);
    const source = file === undefined ? undefined : await folder.open(file);
    if (!source) throw new WeightsmithError('usage', `${folder.location} is a folder, where a file is needed.`);
    this.sources.push(source);
    return source;
  }
}

/** How a receipt names such a file: without its folder, or a URL's query. */
export function fileNameOf(target: string | undefined): string | undefined {
  const bare = target?.includes('://') ? target.replace(/[?#].*/s, '') : target;
  return bare?.split(/[\\/]/).at(-1);
}
