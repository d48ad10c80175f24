// A worker thread that reads each file's finished start, since SHA-256 is sequential and writes are not.
import type { LocalFile } from '../io/descriptor.js';
import { serve } from '../threads/serve.js';
import { type Digests, FileDigest } from './file-digest.js';
import type { Placement } from './task.js';

export type { Digests };

/** Hashes a file up to `end`, from where its last task stopped. */
export interface HashTask {
  readonly file: LocalFile;
  /** In a file's first task: the tensors that get a checksum of their own. */
  readonly tensors?: readonly Placement[];
  readonly end: number;
  readonly isLast: boolean;
}

const digests = new Map<number | string, FileDigest>();

export default serve(({ file, tensors = [], end, isLast }: HashTask): Digests | undefined => {
  const key = typeof file.descriptor === 'number' ? file.descriptor : file.descriptor.path;
  const digest = digests.get(key) ?? new FileDigest(tensors);
  digests.set(key, digest);
  digest.readUpTo(file, end);
  if (!isLast) return undefined;
  digests.delete(key);
  return digest.digests();
});
