// Parts may each read their own copy of a source, and only its contents show that the copies are the same.

import fs from 'node:fs';
import path from 'node:path';
import { type HashStore, hashLocalFiles } from '../engine/hash-files.js';
import { readRecord, writeWhole } from '../io/files.js';
import type { Workspace } from '../io/output/workspace.js';
import type { JobPart } from '../plan/parts.js';
import { digestOf, type SourceStates } from './identity.js';
import type { JobOptions } from './job.js';

/** The area where parts that read the very same files leave their hashes for each other. */
const HASHES = 'source-hashes';

interface Keyed {
  /** Equal only for one file in one state. */
  readonly key: string;
}

function storeIn<File extends Keyed>(folder: string): HashStore<File> {
  fs.mkdirSync(folder, { recursive: true });
  return {
    recall({ key }) {
      const sha256 = readRecord(path.join(folder, key));
      return typeof sha256 === 'string' ? sha256 : undefined;
    },
    keep: ({ key }, sha256) => writeWhole(path.join(folder, key), JSON.stringify(sha256)),
  };
}

/** A digest of every byte of the files that a job reads. For a remote file, the server's word stands for them. */
export async function contentsDigest(
  states: SourceStates,
  workspace: Workspace,
  { index, count }: JobPart,
  { threads, signal }: JobOptions,
): Promise<string> {
  const files = states.local.map(({ descriptor, size, fingerprint }) => ({
    path: descriptor.path,
    bytes: size,
    descriptor,
    key: digestOf([fingerprint, descriptor.stamp ?? '']),
  }));
  // Parts that end together begin at different files, and so share the work.
  const first = Math.floor((files.length * (index - 1)) / count);
  const turned = [...files.slice(first), ...files.slice(0, first)];
  const hashes = await hashLocalFiles(turned, { threads, signal }, storeIn(workspace.area(HASHES)));
  return digestOf([...states.remoteFingerprints, ...files.map((file) => hashes.get(file.path) ?? '')]);
}
