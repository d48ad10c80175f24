import fs from 'node:fs';
import { WeightsmithError } from '../errors.js';
import { explainSystemError } from './system-error.js';

/** An open file. Descriptors belong to the process, so this can be handed to a worker thread. */
export interface OpenFile {
  readonly descriptor: number;
  readonly location: string;
}

export function readExactly(file: OpenFile, offset: number, target: Uint8Array): void {
  try {
    for (let done = 0; done < target.length; ) {
      const count = fs.readSync(file.descriptor, target, done, target.length - done, offset + done);
      if (count === 0) {
        const message = `${file.location} became shorter while it was being read. Run again once nothing is changing it.`;
        throw new WeightsmithError('source-changed', message);
      }
      done += count;
    }
  } catch (error) {
    throw explainSystemError(error, 'read', file.location);
  }
}

export function writeExactly(file: OpenFile, offset: number, bytes: Uint8Array): void {
  try {
    for (let done = 0; done < bytes.length; ) {
      done += fs.writeSync(file.descriptor, bytes, done, bytes.length - done, offset + done);
    }
  } catch (error) {
    throw explainSystemError(error, 'write', file.location);
  }
}
