// A GGUF's header may have been edited since its job was planned, or be that of an earlier release.
import { isDeepStrictEqual } from 'node:util';
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { readGguf } from '../../containers/gguf/read.js';
import type { GgufMetadata } from '../../containers/gguf/values.js';
import { ggufHeader } from '../../containers/gguf/write.js';
import { applyChanges, type MetadataChange } from '../../formats/gguf/metadata-changes.js';
import type { Source } from '../../io/source.js';
import type { Plan, PlannedFile } from '../../plan/plan.js';
import type { WriteJob } from '../../run/write.js';
import type { Corrections } from './corrections.js';

/** It holds the matrix's path as it was typed, which a receipt does not record. */
const MATRIX_KEY = 'quantize.imatrix.file';

/** The file as far as its header, and zeros from there on. */
function headerSource({ name, bytes, header }: PlannedFile): Source {
  const read = async (offset: number, target: Uint8Array): Promise<void> =>
    target.fill(0).set(header.subarray(offset, offset + target.length));
  return { name, location: name, size: bytes, read };
}

/** The planned metadata in the order of the stored, with the stored value wherever a difference is explained. */
function reconciled(planned: GgufMetadata, stored: GgufMetadata, isExplained: (key: string) => boolean): GgufMetadata {
  const entries = [...new Set([...stored.keys(), ...planned.keys()])].flatMap((key) => {
    const differs = !isDeepStrictEqual(planned.get(key), stored.get(key));
    const value = differs && isExplained(key) ? stored.get(key) : planned.get(key);
    return value ? [[key, value] as const] : [];
  });
  return new Map(entries);
}

interface History {
  /** Those made in place since the job. */
  readonly edits: readonly MetadataChange[];
  /** The keys that an earlier release has set. It may have chosen another type for them. */
  readonly setEarlier: ReadonlySet<string>;
  readonly corrections: Corrections;
}

/** Gives the plan's first file the header that the output should have by now. */
export async function withHistory(
  job: WriteJob,
  plan: Plan,
  { edits, setEarlier, corrections }: History,
  output: Checkpoint | undefined,
): Promise<Plan> {
  const [first, ...others] = plan.files;
  if (!first || output?.dialect !== 'gguf') return plan;
  if (edits.length === 0 && !job.importanceFile && !corrections.areAny) return plan;
  let { metadata } = await readGguf(headerSource(first));
  for (const edit of edits) {
    // The source may be a copy from between two edits.
    if ('delete' in edit && !metadata.has(edit.delete)) continue;
    metadata = await applyChanges(metadata, [edit], job);
  }
  const isExplained = (key: string): boolean =>
    (key === MATRIX_KEY && job.importanceFile !== undefined) ||
    setEarlier.has(key) ||
    corrections.explain('metadata', key);
  const header = ggufHeader(reconciled(metadata, output.metadata, isExplained), first.tensors);
  return { ...plan, files: [{ name: first.name, ...header }, ...others] };
}
