// The manifest of a cast is drafted with the plan, and completed once the files' hashes are known.
import { formatDocument } from '../text/json-document.js';

/** All but the hashes and the time, as plain data. */
export interface ManifestDraft {
  readonly name: string;
  readonly manifest: object;
  readonly safetensors: readonly { readonly name: string }[];
}

/** SHA-256, by the files' names. */
type Hashes = ReadonlyMap<string, string>;

/** Local time with its offset: `2026-08-15T01:03:44-0700`. */
function localTime(now: Date): string {
  const ahead = -now.getTimezoneOffset();
  const twoDigits = (number: number): string => String(Math.trunc(Math.abs(number))).padStart(2, '0');
  const clock = new Date(now.getTime() + ahead * 60_000).toISOString().slice(0, 19);
  return `${clock}${ahead < 0 ? '-' : '+'}${twoDigits(ahead / 60)}${twoDigits(ahead % 60)}`;
}

export function manifestText(
  { manifest, safetensors }: ManifestDraft,
  sourceHashes: Hashes,
  outputHashes: Hashes,
): string {
  const hashed = safetensors.map((file) => ({
    ...file,
    source_sha256: sourceHashes.get(file.name),
    output_sha256: outputHashes.get(file.name),
  }));
  const complete = { ...manifest, created_at: localTime(new Date()), safetensors: hashed };
  return `${formatDocument(complete, { indent: 2, sortDepth: Infinity })}\n`;
}
