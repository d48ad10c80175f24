import fs from 'node:fs';
import path from 'node:path';
import { type GgufCheckpoint, requireGguf, type WeightFile } from '../../checkpoint/checkpoint.js';
import { ggufHeader, ggufShardName } from '../../containers/gguf/write.js';
import { WeightsmithError } from '../../errors.js';
import { applyChanges, type MetadataChange } from '../../formats/gguf/metadata-changes.js';
import { type Destination, destinationAt } from '../../io/output/destination.js';
import type { Source } from '../../io/source.js';
import { copiedFile } from '../../plan/plan.js';
import { checkJobOptions, type Job, openSource, type WriteOptions } from '../../run/job.js';
import type { OptionsOf } from '../../run/options.js';
import { settleFile } from '../../run/publishing.js';
import type { WriteResult } from '../../run/write.js';
import { kept, type TypedTensor } from '../../tensor/draft.js';
import { unknownTypeId } from '../../tensor/encoding.js';
import { viewOf } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';
import { type PlannedJob, recordedOptions, runCommand, type WritingCommand } from '../shared/command.js';
import { isChange, RECORDED_EDIT } from '../shared/options.js';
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

/** A tensor of an unknown type is copied as a row of bytes. */
function copied(weight: Weight): TypedTensor & Pick<Weight, 'bytes'> {
  const { name, dtype, shape, bytes } = weight;
  const view = viewOf(unknownTypeId(dtype) === undefined ? weight : { ...weight, shape: [bytes] });
  return { ...kept({ name, view }), shape, bytes };
}

type EditOptions = WriteOptions & OptionsOf<typeof RECORDED_EDIT>;

/** Without an output, the source is edited in place. */
async function planJob(job: Job<EditOptions>, source: string, output: string | undefined): Promise<PlannedJob> {
  const { options, warnings } = job;
  const checkpoint = requireGguf(await openSource(job, source, { takesUnknownTypes: true }), ONLY_GGUF_HAS_METADATA);
  // Of a split model, only the first shard holds the metadata.
  const [first, ...others] = checkpoint.files as [WeightFile, ...WeightFile[]];
  const destination = output === undefined ? inPlace(checkpoint, first.source) : destinationAt(output, 'file');
  if (destination.editsSource) await settleFile(destination, options, warnings);

  const metadata = await applyChanges(checkpoint.metadata, options.changes, job);
  const tensors = [...checkpoint.weights.values()].slice(0, first.tensors.length).map(copied);
  const copies = destination.editsSource ? [] : others;
  const name = path.basename(destination.path);
  const nameOf = (shard: number): string => (copies.length > 0 ? ggufShardName(name, shard, copies.length + 1) : name);
  const files = [
    { name: nameOf(0), ...ggufHeader(metadata, tensors) },
    ...copies.map((file, index) => copiedFile(file.source, nameOf(index + 1))),
  ];
  const request = { command: 'meta', options: recordedOptions(options, RECORDED_EDIT) };
  return {
    job: { ...job, checkpoint, destination, request },
    plan: { files, dropped: [], warnings: [], keepsNonFinite: true },
  };
}

export const META: WritingCommand<EditOptions, string | undefined> = { options: RECORDED_EDIT, plan: planJob };

/** Gives the changes without their undefined fields. A JavaScript program may pass anything. */
function checkedChanges(changes: readonly MetadataChange[]): MetadataChange[] {
  const forms =
    '{ set: KEY, value: TEXT }, { set: KEY, fromFile: PATH } or { delete: KEY }, with a string in each field';
  if (!Array.isArray(changes)) throw new WeightsmithError('usage', `The changes must be a list of ${forms}.`);
  const faulty = changes.findIndex((change) => !isChange(change));
  if (faulty >= 0) throw new WeightsmithError('usage', `Change ${faulty + 1} must be ${forms}.`);
  return changes.map(
    (change) => Object.fromEntries(Object.entries(change).filter(([, value]) => value !== undefined)) as MetadataChange,
  );
}

/** Sets and deletes a GGUF's metadata. The file is rewritten beside itself and then renamed, so it is never half-written. */
export async function editMetadata(
  source: string,
  requested: readonly MetadataChange[],
  options: EditMetadataOptions = {},
): Promise<WriteResult> {
  const changes = checkedChanges(requested);
  checkJobOptions(options, EDIT_METADATA_OPTIONS);
  return runCommand(META, source, options.output, { ...options, changes });
}
