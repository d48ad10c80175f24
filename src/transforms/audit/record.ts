import { type Checkpoint, originOf } from '../../checkpoint/checkpoint.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { compareBytewise } from '../../text/order.js';
import type { Mapping } from '../map/index.js';
import { type Comparison, compare, faultCount, infoOf, typeWarnings } from './compare.js';
import { type Normalizers, readNormalizers } from './normalizers.js';
import { type Suggestion, suggestSteps } from './suggest.js';
import type { AuditTarget } from './target.js';

interface Findings extends Comparison, Normalizers {
  readonly format_version: 1;
  /** The map file's name, or `identity`. */
  readonly mapping: string;
  readonly mapped_count: number;
  /** The entries of `missing`, `unexpected`, `duplicate` and `shape_mismatched` together. */
  readonly fault_count: number;
  readonly suggestions: readonly Suggestion[];
  readonly source_origin: string;
  /** Null where the source was held against itself. */
  readonly target_origin: string | null;
  /** Null unless the source is on the Hub or in its cache, or a note gives them. */
  readonly source_repository: string | null;
  readonly checkpoint_revision: string | null;
  readonly preserved_processor_metadata: readonly string[];
  readonly warnings: readonly Warning[];
}

/** What an audit found, with each note as a further key. docs/reference/maps.md describes each field. */
export interface Audit extends Findings {
  readonly [note: string]: unknown;
}

interface AuditRequest {
  readonly target?: AuditTarget;
  /** The names of the files that go with the weights. */
  readonly sideFiles: readonly string[];
  readonly notes?: Readonly<Record<string, string>>;
  readonly signal?: AbortSignal;
}

const PROCESSOR_FILE =
  /^(\w*processor|tokenizer|vocab|merges|added_tokens|special_tokens|chat_template|spiece)[\w.-]*\.(json|txt|model|jinja)$|\.tiktoken$/;
const HUB_ORIGIN = /^hf:\/\/([^@]+)@([^/]+)/;
const CACHED_SNAPSHOT = /[\\/]models--([^\\/]+)[\\/]snapshots[\\/]([\da-f]{40})(?:[\\/]|$)/;
/** What a note may supply, where the source does not tell. */
const OPEN_KEYS = ['source_repository', 'checkpoint_revision'];

function provenanceOf({ folder }: Checkpoint): Pick<Findings, 'source_repository' | 'checkpoint_revision'> {
  const found = folder.path === undefined ? HUB_ORIGIN.exec(folder.origin) : CACHED_SNAPSHOT.exec(folder.path);
  return { source_repository: found?.[1]?.replace('--', '/') ?? null, checkpoint_revision: found?.[2] ?? null };
}

function checkNote(findings: Findings, key: string, value: unknown): void {
  const refuse = (cause: string): WeightsmithError => new WeightsmithError('usage', `The note "${key}" ${cause}`);
  if (!/^\p{L}[\p{L}\p{N}_.-]*$/u.test(key) || typeof value !== 'string') {
    throw refuse('must be text, under a key that begins with a letter and has no spaces.');
  }
  if (!Object.hasOwn(findings, key)) return;
  if (!OPEN_KEYS.includes(key)) throw refuse('would replace what the audit works out. Choose another key.');
  const known = findings[key as keyof Findings];
  if (known !== null && known !== value) throw refuse(`says ${value}, but the source says ${known}. Leave it out.`);
}

function withSortedKeys<Value extends object>(value: Value): Value {
  return Object.fromEntries(Object.entries(value).sort(([a], [b]) => compareBytewise(a, b))) as Value;
}

/** Without a target, the mapped tensors are held against themselves, so that only a duplicate is a fault. */
export async function auditRecord(source: Checkpoint, mapping: Mapping, request: AuditRequest): Promise<Audit> {
  const { target, sideFiles, notes = {}, signal } = request;
  const tensors = mapping.tensors.map(infoOf);
  const expected = target?.tensors ?? new Map(tensors.map((tensor) => [tensor.name, tensor]));
  const comparison = compare(mapping, expected);
  const faults = faultCount(comparison);
  const duplicated = new Set(comparison.duplicate.map(({ destination }) => destination));
  const single = tensors.filter(({ name }) => !duplicated.has(name));
  const placesLeft = new Map([...expected].filter(([name]) => !duplicated.has(name)));
  const statistics = await readNormalizers(source, signal);
  const findings: Findings = {
    ...comparison,
    ...statistics,
    ...provenanceOf(source),
    normalizer_semantics: withSortedKeys(statistics.normalizer_semantics),
    format_version: 1,
    mapping: mapping.name,
    mapped_count: comparison.mapped.length,
    fault_count: faults,
    suggestions: faults > 0 ? suggestSteps(single, placesLeft) : [],
    source_origin: originOf(source),
    target_origin: target?.origin ?? null,
    preserved_processor_metadata: sideFiles.filter((name) => PROCESSOR_FILE.test(name)).sort(compareBytewise),
    warnings: [...mapping.warnings, ...typeWarnings(single, expected), ...statistics.warnings],
  };
  for (const [key, value] of Object.entries(notes)) checkNote(findings, key, value);
  return withSortedKeys({ ...findings, ...notes });
}
