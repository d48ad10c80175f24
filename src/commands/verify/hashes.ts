// Compares files with what a receipt or a manifest records of them.

import { isHidden, isWeightFileName } from '../../checkpoint/choose-files.js';
import { type Placement, placementOf } from '../../engine/placement.js';
import { type Finding, missingFile } from '../../formats/shared/examine-findings.js';
import { type Folder, mapInBatches, type Source } from '../../io/source.js';
import type { Digests } from '../../run/hash-worker.js';
import type { OutputRecord, RecordedFile } from '../../run/read-receipt.js';
import { groupDigits } from '../../text/phrases.js';

interface Comparison {
  /** The files to hash, each with its tensors. One of another size is not read. */
  readonly hashed: ReadonlyMap<Source, readonly Placement[]>;
  findings(digests: ReadonlyMap<Source, Digests>): Finding[];
}

const REMEDY = 'Unless it was changed on purpose, download or copy it again.';

function sizeFinding({ location, size }: Source, { name, bytes = 0 }: RecordedFile, recordName: string): Finding {
  const sizes = `${groupDigits(size)} bytes, where ${recordName} records ${groupDigits(bytes)}`;
  return { code: 'size-mismatch', message: `${location} has ${sizes}. ${REMEDY}`, file: name };
}

function hashFindings({ location }: Source, file: RecordedFile, found: Digests, recordName: string): Finding[] {
  const { name, tensors } = file;
  const about = (subject: string, tensor?: string): Finding => ({
    code: 'hash-mismatch',
    message: `${subject} is not as ${recordName} records it. ${REMEDY}`,
    file: name,
    tensor,
  });
  const damaged = tensors.filter(({ xxh64 }, index) => xxh64 !== found.checksums[index]);
  if (damaged.length > 0) return damaged.map((tensor) => about(`Tensor ${tensor.name} in ${location}`, tensor.name));
  if (found.sha256 === file.sha256) return [];
  return [about(tensors.length > 0 ? `The header or the padding of ${location}, whose tensors are whole,` : location)];
}

export async function compareFiles(
  folder: Folder,
  files: readonly RecordedFile[],
  recordName: string,
): Promise<Comparison> {
  const sources = await mapInBatches(files, ({ name }) => folder.open(name));
  const hashed = new Map<Source, readonly Placement[]>();
  for (const [index, { bytes, sha256, tensors }] of files.entries()) {
    const source = sources[index];
    if (source && sha256 !== undefined && source.size === bytes) hashed.set(source, tensors.map(placementOf));
  }
  const findings: Comparison['findings'] = (digests) =>
    files.flatMap((file, index) => {
      const source = sources[index];
      if (!source) return [missingFile(folder, file.name)];
      if (source.size !== (file.bytes ?? source.size)) return [sizeFinding(source, file, recordName)];
      const found = digests.get(source);
      return found && file.sha256 !== undefined ? hashFindings(source, file, found, recordName) : [];
    });
  return { hashed, findings };
}

/** A loader may take such a file instead of the recorded ones. */
export function unlistedFindings(folder: Folder, names: readonly string[], record: OutputRecord): Finding[] {
  const listed = new Set(record.files.map(({ name }) => name));
  const unlisted = [...new Set(names)].filter((name) => isWeightFileName(name) && !isHidden(name) && !listed.has(name));
  return unlisted.map((name) => ({
    code: 'unlisted-file',
    message: `${folder.location} has the weight file ${name}, which ${record.name} does not list. Move it away.`,
    file: name,
  }));
}
