import type { Warning } from '../errors.js';
import type { Source } from '../io/source.js';
import { describeTensor, type TensorDescription } from '../plan/description.js';
import type { Plan } from '../plan/plan.js';
import { sourceNames } from '../plan/view.js';
import { packageVersion } from '../version.js';
import { NO_FINDINGS, nonFiniteCount, nonFiniteWarning, relativeError } from './findings.js';
import type { Digests } from './hash-worker.js';
import type { RunResult, Sources } from './run.js';

export interface ReceiptTensor extends TensorDescription {
  /** XXH64 of its bytes, as `llama-gguf-hash` prints it. */
  readonly xxh64: string;
  /** Root mean square error over that of the values, on a sample. Zero for a copy. */
  readonly relativeError: number;
}

export interface ReceiptFile {
  readonly name: string;
  readonly bytes: number;
  readonly sha256: string;
  readonly tensors: readonly ReceiptTensor[];
}

/** What the job was asked to do. */
export interface Request {
  readonly command: string;
  readonly origin: string;
  /** Those that decide the output. */
  readonly options: Readonly<Record<string, unknown>>;
  /** Recipes, importance matrices and the like. */
  readonly inputs: readonly Source[];
  /** The receipt that this one replaces, where a file was edited in place. */
  readonly previous?: unknown;
}

/** What a run did. docs/receipts.md describes each field. */
export interface Receipt {
  readonly format: 'weightsmith-receipt';
  readonly formatVersion: 1;
  readonly weightsmithVersion: string;
  readonly createdAt: string;
  readonly command: string;
  readonly options: Request['options'];
  readonly source: {
    readonly origin: string;
    readonly files: readonly { readonly name: string; readonly bytes: number }[];
  };
  readonly inputs: readonly { readonly name: string; readonly bytes: number }[];
  readonly files: readonly ReceiptFile[];
  readonly dropped: Plan['dropped'];
  readonly warnings: readonly Warning[];
  readonly previous?: unknown;
}

const sized = ({ name, size }: Source): { name: string; bytes: number } => ({ name, bytes: size });

/** What only the values could tell. */
export function runWarnings({ findings }: RunResult): Warning[] {
  return [...findings]
    .filter(([, found]) => nonFiniteCount(found) > 0)
    .map(([tensor, found]) => nonFiniteWarning(sourceNames(tensor.view).join(', '), found));
}

export function buildReceipt(
  request: Request,
  plan: Plan,
  sources: Sources,
  result: RunResult,
  warnings: readonly Warning[],
): Receipt {
  const files = plan.files.map(({ name, bytes, tensors }, fileIndex): ReceiptFile => {
    const { sha256, checksums } = result.digests[fileIndex] as Digests;
    const described = tensors.map((tensor, index) => ({
      ...describeTensor(tensor),
      xxh64: checksums[index] as string,
      relativeError: Number(relativeError(result.findings.get(tensor) ?? NO_FINDINGS).toPrecision(4)),
    }));
    return { name, bytes, sha256, tensors: described };
  });
  return {
    format: 'weightsmith-receipt',
    formatVersion: 1,
    weightsmithVersion: packageVersion(),
    createdAt: new Date().toISOString(),
    command: request.command,
    options: request.options,
    source: { origin: request.origin, files: [...sources.values()].map(sized) },
    inputs: request.inputs.map(sized),
    files,
    dropped: plan.dropped,
    warnings,
    previous: request.previous,
  };
}
