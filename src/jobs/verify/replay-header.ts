// A GGUF's header may have been edited since its job was planned.
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { readGguf } from '../../containers/gguf/read.js';
import { ggufHeader } from '../../containers/gguf/write.js';
import type { Source } from '../../io/source.js';
import type { Plan, PlannedFile } from '../../plan/plan.js';
import { applyChanges, type MetadataChange } from '../meta/changes.js';
import type { WriteJob } from '../write.js';

/** It holds the matrix's path as it was typed, which a receipt does not record. */
const MATRIX_KEY = 'quantize.imatrix.file';

/** The file as far as its header, and zeros from there on. */
function headerSource({ name, bytes, header }: PlannedFile): Source {
  const read = async (offset: number, target: Uint8Array): Promise<void> =>
    target.fill(0).set(header.subarray(offset, offset + target.length));
  return { name, location: name, size: bytes, read };
}

/** Makes the edits in the plan's first file, and names the importance matrix as `output` does. */
export async function withEdits(
  job: WriteJob,
  plan: Plan,
  edits: readonly MetadataChange[],
  output: Checkpoint | undefined,
): Promise<Plan> {
  const [first, ...others] = plan.files;
  if (!first || (edits.length === 0 && !job.importanceFile)) return plan;
  let { metadata } = await readGguf(headerSource(first));
  const matrixName = job.importanceFile && output?.dialect === 'gguf' ? output.metadata.get(MATRIX_KEY) : undefined;
  if (matrixName && metadata.has(MATRIX_KEY)) metadata.set(MATRIX_KEY, matrixName);
  for (const edit of edits) {
    // The source may be a copy from between two edits.
    if ('delete' in edit && !metadata.has(edit.delete)) continue;
    metadata = await applyChanges(metadata, [edit], job.inputs, job.warnings);
  }
  return { ...plan, files: [{ name: first.name, ...ggufHeader(metadata, first.tensors) }, ...others] };
}
