// Keeps what was measured of a model, so that a second budget needs no weight read.
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { systemErrorCode } from '../io/descriptor.js';
import { readRecord, writeWhole } from '../io/files.js';
import { fingerprintOf } from '../io/fingerprint.js';
import { userCacheFolder } from '../io/hub/settings.js';
import type { Source } from '../io/source.js';
import { mapInBatches } from '../io/source.js';
import type { WarningLog } from '../run/job.js';

/** Raised when a record's form, the sampling or an encoder changes. */
const FORMAT_VERSION = 1;

export function keyOf(facts: unknown): string {
  return createHash('sha256').update(JSON.stringify(facts)).digest('hex').slice(0, 32);
}

/** A folder of JSON records. A change to any of its source files gives another folder. */
export class FitCache {
  readonly #folder: string;
  readonly #warnings: WarningLog;
  #hasWarned = false;

  private constructor(folder: string, warnings: WarningLog) {
    this.#folder = folder;
    this.#warnings = warnings;
  }

  static async of(sources: readonly Source[], warnings: WarningLog): Promise<FitCache> {
    const key = keyOf(await mapInBatches(sources, fingerprintOf));
    return new FitCache(path.join(userCacheFolder(), 'weightsmith', `fit-${FORMAT_VERSION}`, key), warnings);
  }

  /** Undefined for a record that is absent or is not JSON. The caller checks its form. */
  read(name: string): unknown {
    return readRecord(path.join(this.#folder, `${name}.json`));
  }

  /** A failure is only a warning, given once. */
  write(name: string, record: object): void {
    try {
      fs.mkdirSync(this.#folder, { recursive: true });
      writeWhole(path.join(this.#folder, `${name}.json`), JSON.stringify(record));
    } catch (error) {
      const cause = systemErrorCode(error);
      if (cause === undefined) throw error;
      if (this.#hasWarned) return;
      this.#hasWarned = true;
      const message = `Cannot write to ${this.#folder} (${cause}), so the next run will measure again. Set XDG_CACHE_HOME to another folder.`;
      this.#warnings.add([{ code: 'cache-unwritable', message }]);
    }
  }
}
