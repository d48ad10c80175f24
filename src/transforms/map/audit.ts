// Holds a map's result against the tensors that a target expects, and records every name that does not fit.

import { z } from 'zod';
import { type Checkpoint, originOf } from '../../checkpoint/checkpoint.js';
import { sniff } from '../../checkpoint/sniff.js';
import { weightsAsStored } from '../../checkpoint/training-state.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { openCheckpoint } from '../../formats/index.js';
import { groupBy } from '../../group-by.js';
import { type OpenOptions, openLocation } from '../../io/location.js';
import { readJsonRecord, type Source } from '../../io/source.js';
import { encodingOf } from '../../tensor/encoding.js';
import type { TensorInfo } from '../../tensor/weight.js';
import { compareBytewise } from '../../text/order.js';
import { describeTensors } from '../../text/phrases.js';
import type { Mapped, Mapping } from './apply.js';
import { type Normalizers, readNormalizers, withoutNormalizers } from './normalizers.js';
import type { MappedTensor } from './steps.js';
import { type Expected, type Suggestion, suggestSteps } from './suggest.js';

interface Place {
  readonly destination: string;
  readonly dtype: string;
  readonly shape: readonly number[];
}

/** A source tensor, and what the map made of it. One that is split or joined has a row for each pair of names. */
interface AuditRow extends Place {
  readonly source: string;
}

export interface Comparison {
  readonly mapped: readonly AuditRow[];
  /** In the target, with no source. */
  readonly missing: readonly Place[];
  /** With no place in the target. */
  readonly unexpected: readonly AuditRow[];
  /** Names that several tensors get. `expected_shape` is null if the target lacks the name. */
  readonly duplicate: readonly {
    readonly destination: string;
    readonly expected_shape: readonly number[] | null;
    readonly sources: readonly string[];
  }[];
  readonly shape_mismatched: readonly (AuditRow & { readonly expected_shape: readonly number[] })[];
  /** Left out by the map, which is no fault. */
  readonly dropped: readonly { readonly reason: string; readonly source: string }[];
}

function infoOf({ name, view, depth }: MappedTensor): TensorInfo {
  // A packed weight that has been cut or moved cannot be stored packed.
  const { loadedAs, floatType = view.dtype } = encodingOf(view.dtype);
  return { name, dtype: loadedAs && depth > 0 ? floatType : view.dtype, shape: view.shape };
}

function sortedBy<Row>(rows: readonly Row[], keyOf: (row: Row) => string): Row[] {
  return rows.toSorted((a, b) => compareBytewise(keyOf(a), keyOf(b)));
}

function rowsOf(tensors: readonly MappedTensor[]): AuditRow[] {
  const rows = tensors.flatMap((tensor) => {
    const { name: destination, dtype, shape } = infoOf(tensor);
    return tensor.sources.map(({ name: source }) => ({ destination, dtype, shape, source }));
  });
  return sortedBy(rows, ({ source, destination }) => `${source}\0${destination}`);
}

function compare({ tensors, dropped }: Mapped, expected: Expected): Comparison {
  const byName = groupBy(tensors, ({ name }) => name);
  const groups = sortedBy([...byName.values()], ([{ name }]) => name);
  const rows = rowsOf(groups.filter((group) => group.length === 1).flat());
  const shapeOf = (name: string): readonly number[] | undefined => expected.get(name)?.shape;
  const fits = ({ destination, shape }: AuditRow): boolean => shapeOf(destination)?.join() === shape.join();
  const absent = [...expected.values()].filter(({ name }) => !byName.has(name));
  const missing = absent.map(({ name, dtype, shape }) => ({ destination: name, dtype, shape }));
  const left = dropped.flatMap(({ tensor, reason }) => tensor.sources.map(({ name }) => ({ reason, source: name })));
  return {
    mapped: rows.filter(fits),
    missing: sortedBy(missing, ({ destination }) => destination),
    unexpected: rows.filter(({ destination }) => !expected.has(destination)),
    duplicate: groups
      .filter((group) => group.length > 1)
      .map((group) => ({
        destination: group[0].name,
        expected_shape: shapeOf(group[0].name) ?? null,
        sources: rowsOf(group).map(({ source }) => source),
      })),
    shape_mismatched: rows.flatMap((row) => {
      const { destination, dtype, shape, source } = row;
      const wanted = shapeOf(destination);
      return wanted && !fits(row) ? [{ destination, dtype, expected_shape: wanted, shape, source }] : [];
    }),
    dropped: sortedBy(left, ({ source }) => source),
  };
}

/** Loaders cast as they load, so another type is no fault. */
function typeWarnings(tensors: readonly TensorInfo[], expected: Expected): Warning[] {
  const wantedOf = ({ name, dtype }: TensorInfo): string => expected.get(name)?.dtype || dtype;
  const others = tensors.filter((tensor) => wantedOf(tensor) !== tensor.dtype);
  return [...groupBy(others, (tensor) => `${tensor.dtype} here, and ${wantedOf(tensor)} in the target`)].map(
    ([types, members]) => ({ code: 'dtype-differs', message: `${describeTensors(members)}: ${types}.` }),
  );
}

// The record.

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
  const { missing, unexpected, duplicate, shape_mismatched } = comparison;
  const faults = missing.length + unexpected.length + duplicate.length + shape_mismatched.length;
  const duplicated = new Set(duplicate.map(({ destination }) => destination));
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

// The target.

interface AuditTarget {
  readonly origin: string;
  readonly tensors: Expected;
}

const sizes = z.array(z.int().min(0));
const present = z.object({ destination: z.string(), dtype: z.string(), shape: sizes });
const faulty = z.object({ destination: z.string(), expected_shape: sizes.nullable() });
const EARLIER_AUDIT = z.object({
  format_version: z.literal(1),
  mapped: z.array(present),
  missing: z.array(present).default([]),
  duplicate: z.array(faulty).default([]),
  shape_mismatched: z.array(faulty).default([]),
});

/** What an earlier audit was held against, whether or not it passed. Undefined for a file that is no audit. */
async function tensorsOfAudit(source: Source): Promise<Expected | undefined> {
  if ((await sniff(source)) !== 'json') return undefined;
  const json = await readJsonRecord(source);
  if (!('mapped' in json)) return undefined;
  const { data, error } = EARLIER_AUDIT.safeParse(json);
  if (error) {
    const found = `${source.location} is not an audit that can be read: ${error.issues[0]?.path.join('.')} is not valid`;
    throw new WeightsmithError('bad-json', `${found} (${error.issues[0]?.message}). Run that audit again.`);
  }
  const untyped = [...data.duplicate, ...data.shape_mismatched].flatMap(({ destination, expected_shape }) =>
    expected_shape ? [{ destination, dtype: '', shape: expected_shape }] : [],
  );
  const rows = [...data.mapped, ...data.missing, ...untyped];
  return new Map(rows.map(({ destination: name, dtype, shape }) => [name, { name, dtype, shape }]));
}

/** Reads the headers of a checkpoint, or an earlier audit. */
export async function readTarget(target: string, options: OpenOptions): Promise<AuditTarget> {
  const location = await openLocation(target, options);
  try {
    const file = location.file === undefined ? undefined : await location.folder.open(location.file);
    const audited = file && (await tensorsOfAudit(file));
    if (audited) return { origin: file.name, tensors: audited };
    const checkpoint = await openCheckpoint(location);
    for (const { code, message } of withoutNormalizers(checkpoint))
      options.warn({ code, message: `In the target: ${message}` });
    return { origin: originOf(checkpoint), tensors: weightsAsStored(checkpoint) };
  } finally {
    await location.folder.close();
  }
}
