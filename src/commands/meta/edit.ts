import fs from 'node:fs';
import path from 'node:path';
import { type GgufCheckpoint, requireGguf, type WeightFile } from '../../checkpoint/checkpoint.js';
import { ggufHeader, ggufShardName } from '../../containers/gguf/write.js';
import { WeightsmithError } from '../../errors.js';
import { unchangedDraft } from '../../formats/shared/drafts.js';
import { type Destination, destinationAt } from '../../io/output/destination.js';
import type { Source } from '../../io/source.js';
import { copiedFile } from '../../plan/plan.js';
import { fileNameOf } from '../../run/inputs.js';
import { checkJobOptions, withCheckpoint } from '../../run/job.js';
import { finishEdit } from '../../run/publishing.js';
import { type WriteResult, writePlan } from '../../run/write.js';
import { applyChanges, checkedChanges, type MetadataChange } from './changes.js';
import { EDIT_METADATA_OPTIONS, type EditMetadataOptions } from './options.js';
import { ONLY_GGUF_HAS_METADATA } from './read.js';

/** As in the stores of huggingface_hub, Ollama and Git LFS, where an edit would make the name false. */
const NAMED_BY_CONTENT = /^(sha256[-:])?[\da-f]{40,64}$/;

/** Why others may rely on this file as it is. Its other hard links are safe, since the edit takes only this name. */
function signOfSharing(file: string): string | undefined {
  const stats = fs.lstatSync(file);
  if (stats.isSymbolicLink()) return `is a link to ${fs.realpathSync(file)}, which other models may share`;
  if (NAMED_BY_CONTENT.test(path.basename(file))) return "is named by its content, as in the Hub's cache";
  // By its mode, since root may write anything, and a rename asks only the folder.
  return (stats.mode & 0o222) === 0 ? 'is read-only' : undefined;
}

function inPlace({ folder }: GgufCheckpoint, { location }: Source): Destination {
  const obstacle = folder.path === undefined ? 'is remote' : signOfSharing(location);
  if (obstacle !== undefined) {
    const message = `${location} ${obstacle}, so it is not edited in place. Pass --output FILE for an edited copy.`;
    throw new WeightsmithError('usage', message);
  }
  return { ...destinationAt(fs.realpathSync(location), 'file'), location, editsSource: true };
}

/** Sets and deletes a GGUF's metadata. The file is rewritten beside itself and then renamed, so it is never half-written. */
export async function editMetadata(
  source: string,
  requested: readonly MetadataChange[],
  options: EditMetadataOptions = {},
): Promise<WriteResult> {
  const changes = checkedChanges(requested);
  checkJobOptions(options, EDIT_METADATA_OPTIONS);
  return withCheckpoint(source, options, async (opened, warnings, inputs) => {
    const checkpoint = requireGguf(opened, ONLY_GGUF_HAS_METADATA);
    // Of a split model, only the first part holds its metadata.
    const [first, ...others] = checkpoint.files as [WeightFile, ...WeightFile[]];
    const destination =
      options.output === undefined ? inPlace(checkpoint, first.source) : destinationAt(options.output, 'file');
    if (destination.editsSource) await finishEdit(destination, options, warnings);
    const metadata = await applyChanges(checkpoint.metadata, changes, inputs, warnings);
    const tensors = unchangedDraft(checkpoint).tensors.slice(0, first.tensors.length);

    const copies = destination.editsSource ? [] : others;
    const name = path.basename(destination.path);
    const nameOf = (part: number): string => (copies.length > 0 ? ggufShardName(name, part, copies.length + 1) : name);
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
