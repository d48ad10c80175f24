// The end of a job, whether one run or `join` does it: the files that need every hash, and the final names.
import { createHash } from 'node:crypto';
import type { Receipt } from '../engine/receipt.js';
import type { Destination } from '../io/output/destination.js';
import { publish } from '../io/output/publish.js';
import type { Staging } from '../io/output/staging.js';
import type { Workspace } from '../io/output/workspace.js';
import { manifestText } from './cast/manifest.js';
import type { Outcome, WholeJob } from './parts/record.js';

/** Lets a later run report a job that died while it was being published. */
export type PublishedNote = Pick<WholeJob, 'identity' | 'summary'>;

interface Closing {
  readonly workspace: Workspace;
  readonly staging: Staging;
  readonly destination: Destination;
  readonly job: WholeJob;
  readonly outcome: Outcome;
  /** The last chance to refuse, once all is on the disk. */
  beforePublishing(): void | Promise<void>;
}

function withManifest({ staging, job: { manifest }, outcome: { receipt, sourceHashes } }: Closing): Receipt {
  if (!manifest) return receipt;
  const outputHashes = new Map(receipt.files.map(({ name, sha256 }) => [name, sha256]));
  const bytes = Buffer.from(manifestText(manifest, new Map(sourceHashes), outputHashes));
  staging.write(manifest.name, bytes);
  const sha256 = createHash('sha256').update(bytes).digest('hex');
  return { ...receipt, files: [...receipt.files, { name: manifest.name, bytes: bytes.length, sha256, tensors: [] }] };
}

export async function closeAndPublish(closing: Closing): Promise<Receipt> {
  const { workspace, staging, destination, job } = closing;
  try {
    const receipt = withManifest(closing);
    staging.write(destination.receiptName, Buffer.from(`${JSON.stringify(receipt, null, 2)}\n`));
    await staging.seal();
    await closing.beforePublishing();
    const note: PublishedNote = { identity: job.identity, summary: job.summary };
    publish(workspace, destination, job.names, note);
    return receipt;
  } finally {
    staging.close();
  }
}
