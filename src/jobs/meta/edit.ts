import fs from 'node:fs';
import path from 'node:path';
import { type GgufCheckpoint, requireGguf, type WeightFile } from '../../checkpoint/checkpoint.js';
import { partName } from '../../containers/gguf/split.js';
import { ggufHeader } from '../../containers/gguf/write.js';
import { WeightsmithError } from '../../errors.js';
import { type Destination, destinationAt } from '../../io/output/destination.js';
import type { Source } from '../../io/source.js';
import { copiedFile } from '../../plan/plan.js';
import { unchangedDraft } from '../draft.js';
import { fileNameOf } from '../inputs.js';
import { withCheckpoint } from '../job.js';
import { type WriteOptions, type WriteResult, writePlan } from '../write.js';
import { applyChanges, type MetadataChange } from './changes.js';
import { ONLY_GGUF_HAS_METADATA } from './read.js';

export interface EditMetadataOptions extends Omit<WriteOptions, 'part'> {
  /** Write the edited model here, instead of replacing it. */
  readonly output?: string;
}

/** Where a link leads is edited, unless that is a blob of the Hub's cache, which is named by its content. */
function inPlace({ folder }: GgufCheckpoint, { location }: Source): Destination {
  const file = folder.path === undefined ? undefined : fs.realpathSync(location);
  if (file === undefined || /models--[^\\/]+[\\/]blobs$/.test(path.dirname(file))) {
    throw new WeightsmithError(
      'usage',
      `${location} is remote or in the Hub's cache, so it cannot be edited in place. Pass --output FILE.`,
    );
  }
  return { ...destinationAt(file, 'file'), location, editsSource: true };
}

/** Sets and deletes a GGUF's metadata. The file is rewritten beside itself and then renamed, so it is never half-written. */
export function editMetadata(
  source: string,
  changes: readonly MetadataChange[],
  options: EditMetadataOptions = {},
): Promise<WriteResult> {
  return withCheckpoint(source, options, async (opened, warnings, inputs) => {
    const checkpoint = requireGguf(opened, ONLY_GGUF_HAS_METADATA);
    // Of a split model, only the first part holds its metadata.
    const [first, ...others] = checkpoint.files as [WeightFile, ...WeightFile[]];
    const destination =
      options.output === undefined ? inPlace(checkpoint, first.source) : destinationAt(options.output, 'file');
    const metadata = await applyChanges(checkpoint.metadata, changes, inputs, warnings);
    const tensors = unchangedDraft(checkpoint).tensors.slice(0, first.tensors.length);

    const copies = destination.editsSource ? [] : others;
    const name = path.basename(destination.path);
    const nameOf = (part: number): string => (copies.length > 0 ? partName(name, part, copies.length + 1) : name);
    const files = [
      { name: nameOf(0), ...ggufHeader(metadata, tensors) },
      ...copies.map((file, index) => copiedFile(file.source, nameOf(index + 1))),
    ];
    const recorded = changes.map((change) =>
      'fromFile' in change ? { ...change, fromFile: fileNameOf(change.fromFile) } : change,
    );
    const request = { command: 'meta', options: { changes: recorded } };
    return writePlan(
      { checkpoint, destination, request, options, warnings, inputs },
      { files, dropped: [], warnings: [], keepsNonFinite: true },
    );
  });
}
