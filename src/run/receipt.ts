// The receipt: what a run did, with the warnings that only the values could give.
import {
  addFindings,
  type Findings,
  NO_FINDINGS,
  nonFiniteCount,
  nonFiniteWarning,
  relativeError,
} from '../engine/findings.js';
import type { Sources } from '../engine/spills.js';
import type { Warning } from '../errors.js';
import { extended } from '../extended.js';
import type { Source } from '../io/source.js';
import { type BackEnd, chosenBackEnd } from '../kernels/back-end.js';
import { describeTensor, type Plan, type TensorDescription } from '../plan/plan.js';
import { encodingOf } from '../tensor/encoding.js';
import { sourceNames } from '../tensor/view.js';
import { formatDocument } from '../text/json-document.js';
import { counted } from '../text/phrases.js';
import { packageVersion } from '../version.js';
import type { RunResult } from './fill.js';
import { checksumText, type Digests } from './hash-worker.js';
import type { Summary } from './summary.js';

/** What a cast did with finite values. */
export interface CastCounts {
  readonly exact: number;
  readonly rounded: number;
  readonly flushedToZero: number;
  readonly overflowed: number;
}

interface ReceiptTensor extends TensorDescription {
  /** XXH64 of its bytes, as `llama-gguf-hash` prints it. */
  readonly xxh64: string;
  /** Root mean square error over that of the values, on a sample. Zero for a copy. */
  readonly relativeError: number;
  /** For a tensor that `cast` changed. */
  readonly values?: CastCounts;
}

interface ReceiptFile {
  readonly name: string;
  readonly bytes: number;
  readonly sha256: string;
  readonly tensors: readonly ReceiptTensor[];
}

/** What the job was asked to do. */
export interface Request {
  readonly command: string;
  readonly origin: string;
  readonly sources: Sources;
  /** Those that decide the output. */
  readonly options: Readonly<Record<string, unknown>>;
  /** Recipes, importance matrices and the like. */
  readonly inputs: readonly Source[];
  /** The receipt that this one replaces, where a file was edited in place. */
  readonly previous?: unknown;
}

/** What a run did. docs/reference/verify.md describes each field. */
export interface Receipt {
  readonly format: 'weightsmith-receipt';
  readonly formatVersion: 1;
  readonly weightsmithVersion: string;
  /** What ran the scale searches. Receipts before 0.3.0 do not say. */
  readonly kernels?: BackEnd;
  readonly createdAt: string;
  readonly command: string;
  readonly options: Request['options'];
  readonly source: {
    readonly origin: string;
    readonly files: readonly { readonly name: string; readonly bytes: number }[];
  };
  readonly inputs: readonly { readonly name: string; readonly bytes: number }[];
  readonly files: readonly ReceiptFile[];
  /** For `cast`, the sums of the tensors' counts. */
  readonly values?: CastCounts;
  readonly dropped: Plan['dropped'];
  readonly warnings: readonly Warning[];
  readonly previous?: unknown;
}

const sized = ({ name, size }: Source): { name: string; bytes: number } => ({ name, bytes: size });

function castCounts({ exact, rounded, flushed, overflowed }: Findings): CastCounts {
  return { exact, rounded, flushedToZero: flushed, overflowed };
}

function sumOfFindings({ findings }: RunResult): Findings {
  let sum = NO_FINDINGS;
  for (const [, found] of findings) sum = addFindings(sum, found);
  return sum;
}

/** A relative error that even one bit for each value stays far below. */
const NEARLY_ALL = 0.97;

/** What only the values could tell. */
export function runWarnings({ findings }: RunResult, { overflow }: Plan): Warning[] {
  const warnings: Warning[] = [];
  for (const [tensor, found] of findings) {
    const name = sourceNames(tensor.view).join(', ');
    const faulty = tensor.role === 'bound' ? found.nan : nonFiniteCount(found);
    if (faulty > 0) warnings.push(nonFiniteWarning(name, found));
    if (found.scrambled > 0) {
      const fault = `${tensor.dtype} as llama.cpp writes it misplaces the values that follow 32 zeros in a block`;
      const message = `Tensor ${tensor.name} will decode wrongly in ${counted(found.scrambled, 'block')}: ${fault}. Give it another type with a rule.`;
      warnings.push({ code: 'scrambled-blocks', message });
    }
    const { dtype } = tensor.subtensor?.weight ?? tensor;
    if (relativeError(found) > NEARLY_ALL && encodingOf(dtype).kind === 'quantized') {
      const message = `Tensor ${name} has values too small for the scales of ${dtype}, and nearly all become zero. Give it another type with a rule.`;
      warnings.push({ code: 'values-lost', message });
    }
    if (found.overflowed === 0) continue;
    const fate = overflow === 'clamp' ? 'clamped' : 'now infinite';
    const message = `Tensor ${name} has ${counted(found.overflowed, 'value')} beyond ${tensor.dtype}, ${fate}.`;
    warnings.push({ code: 'overflow', message });
  }
  return warnings;
}

export function buildReceipt(request: Request, plan: Plan, result: RunResult, warnings: readonly Warning[]): Receipt {
  const files = plan.files.map(({ name, bytes, tensors }, fileIndex): ReceiptFile => {
    const digests = result.digests[fileIndex] as Digests;
    const described = tensors.map((tensor, index) => {
      const found = result.findings.get(tensor) ?? NO_FINDINGS;
      return extended(describeTensor(tensor), {
        xxh64: checksumText(digests, index),
        relativeError: Number(relativeError(found).toPrecision(4)),
        values: plan.overflow && tensor.dtype !== tensor.view.dtype ? castCounts(found) : undefined,
      });
    });
    return { name, bytes, sha256: digests.sha256, tensors: described };
  });
  return {
    format: 'weightsmith-receipt',
    formatVersion: 1,
    weightsmithVersion: packageVersion(),
    kernels: chosenBackEnd(),
    createdAt: new Date().toISOString(),
    command: request.command,
    options: request.options,
    source: { origin: request.origin, files: [...request.sources.values()].map(sized) },
    inputs: request.inputs.map(sized),
    files,
    values: plan.overflow && castCounts(sumOfFindings(result)),
    dropped: plan.dropped,
    warnings,
    previous: request.previous,
  };
}

/** One of several models that a job makes in its folder. */
export interface OwnOutput extends Pick<Receipt, 'dropped' | 'warnings'> {
  /** As a job of its own would name its destination. */
  readonly name: string;
  /** Of its files. */
  readonly names: readonly string[];
  readonly request: Pick<Receipt, 'command' | 'options'>;
  readonly summary: Summary;
  /** Whether it takes the place of what is left of an earlier one. */
  readonly isRemade: boolean;
}

/** A cast's manifest, but for the hashes and the time. It is plain data, since `join` may be the one to complete it. */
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

export function manifestText(draft: ManifestDraft, sourceHashes: Hashes, outputHashes: Hashes): string {
  const hashed = draft.safetensors.map((file) => ({
    ...file,
    source_sha256: sourceHashes.get(file.name),
    output_sha256: outputHashes.get(file.name),
  }));
  const complete = { ...draft.manifest, created_at: localTime(new Date()), safetensors: hashed };
  return `${formatDocument(complete, { indent: 2, sortDepth: Infinity })}\n`;
}
