import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import type { OpenFile } from './descriptor.js';
import { explainSystemError } from './system-error.js';

/** An empty file that has no name, so its space comes back on close even if the process is killed. */
export function createTemporaryFile(): OpenFile {
  const location = path.join(os.tmpdir(), `weightsmith-download-${randomUUID()}`);
  try {
    const descriptor = fs.openSync(location, 'wx+', 0o600);
    fs.unlinkSync(location);
    return { descriptor, location };
  } catch (error) {
    throw explainSystemError(error, 'write', location);
  }
}
