// The report of `audit`: what a map leaves unmatched, and the steps that may mend it.
import { groupBy } from '../group-by.js';
import { counted, formatShape, groupDigits, listSome, plainText } from '../text/phrases.js';
import type { Audit } from '../transforms/map/audit.js';
import type { Suggestion } from '../transforms/map/suggest.js';
import { type Fold, foldNames, withoutNumbers } from './tensors.js';
import { type Paint, rightAligned, sections, table } from './terminal.js';

const MOST_ROWS = 60;
const MOST_SIBLINGS = 4;

interface Row {
  readonly name: string;
  /** Rows are folded where this is equal. */
  readonly detail: string;
}

/** Many names that differ only in their last segment, as a statistic of each dataset does, become one row. */
function withSiblingsFolded(folds: readonly Fold<Row>[]): Fold<Row>[] {
  const parentOf = ({ name }: Fold<Row>): string => name.slice(0, name.lastIndexOf('.') + 1);
  const families = groupBy(folds, (fold) => `${parentOf(fold)}\n${fold.first.detail}`);
  return [...families.values()].flatMap((family) => {
    if (family.length <= MOST_SIBLINGS || parentOf(family[0]) === '') return family;
    const members = family.flatMap((fold) => fold.members);
    return [{ ...family[0], name: `${parentOf(family[0])}*`, members }];
  });
}

function foldedTable(title: string, detailTitle: string, rows: readonly Row[], paint: Paint): string[] {
  if (rows.length === 0) return [];
  const distinct = new Map(rows.map((row) => [row.name, row]));
  const folds = withSiblingsFolded(foldNames([...distinct.values()], ({ detail }) => detail));
  const cells = folds
    .slice(0, MOST_ROWS)
    .map((fold) => [fold.name, groupDigits(fold.members.length), fold.first.detail]);
  const rest =
    folds.length > MOST_ROWS ? [`and ${counted(folds.length - MOST_ROWS, 'more row')}, which --json lists`] : [];
  return [...table([title, ...rightAligned('Count'), detailTitle], cells, paint), ...rest];
}

function faultTables({ missing, unexpected, shape_mismatched, duplicate }: Audit, paint: Paint): string[][] {
  const shaped = ({ destination, shape }: Audit['missing'][number]): Row => ({
    name: destination,
    detail: formatShape(shape),
  });
  const mismatched = shape_mismatched.map(({ destination, shape, expected_shape }) => ({
    name: destination,
    detail: `${formatShape(shape)}, but the target has ${formatShape(expected_shape)}`,
  }));
  const collisions = duplicate.map(({ destination, sources }) => ({
    name: destination,
    detail: listSome([...new Set(sources.map((source) => withoutNumbers(source, 'N')))]),
  }));
  return [
    foldedTable('Missing from the source', 'Shape', missing.map(shaped), paint),
    foldedTable('Not in the target', 'Shape', unexpected.map(shaped), paint),
    foldedTable('Wrong shape', 'Shape', mismatched, paint),
    foldedTable('Duplicate', 'From', collisions, paint),
  ];
}

function yamlValue(value: string | readonly number[]): string {
  if (typeof value !== 'string') return formatShape(value);
  // Only double quotes can spell out a control character.
  return plainText(value) === value ? `'${value.replaceAll("'", "''")}'` : plainText(JSON.stringify(value));
}

function stepLines({ step, tensors, ambiguous }: Suggestion): string[] {
  const doubt = ambiguous ? '; other names fit this shape too' : '';
  return Object.entries(step).map(([key, value], index) =>
    index === 0
      ? `  - ${key}: ${yamlValue(value)} # ${counted(tensors, 'tensor')}${doubt}`
      : `    ${key}: ${yamlValue(value)}`,
  );
}

function suggestionLines({ suggestions, mapping }: Audit, paint: Paint): string[] {
  if (suggestions.length === 0) return [];
  const isNew = mapping === 'identity';
  const use = isNew ? 'save them as a file for --map' : `add them to the end of ${plainText(mapping)}`;
  const title = paint('bold', `These steps are guessed from names and shapes. Check them, and ${use}:`);
  return [title, ...(isNew ? ['version: 1', 'steps:'] : []), ...suggestions.flatMap(stepLines)];
}

function normalizerLines({ normalizers, normalizer_semantics, zero_ranges }: Audit, paint: Paint): string[] {
  if (normalizers.length === 0) return [];
  const rows = normalizers.map(({ file, dataset_count, statistic_keys, tensor_shape }) => [
    file,
    groupDigits(dataset_count),
    listSome(statistic_keys, 6),
    tensor_shape ? formatShape(tensor_shape) : 'several',
    groupDigits(zero_ranges.filter((range) => range.file === file).flatMap(({ dimensions }) => dimensions).length),
  ]);
  const columns = ['Normalizer', 'Datasets', 'Statistics', 'Shape', 'Zero ranges'];
  const areEqual = normalizer_semantics.ar_statistics_equal_flow_statistics;
  const verdict =
    areEqual === undefined ? [] : [`The two action files hold ${areEqual ? 'equal' : 'different'} values.`];
  return [...table(columns, rows, paint), ...verdict];
}

function factLines(audit: Audit): string[] {
  const { source_repository: repository, checkpoint_revision: revision, preserved_processor_metadata: kept } = audit;
  const drops = [...groupBy(audit.dropped, ({ reason }) => reason)];
  const lines = [
    ...(repository === null ? [] : [`Repository: ${repository}${revision === null ? '' : ` at ${revision}`}`]),
    ...(kept.length > 0 ? [`Processor files: ${kept.join(', ')}`] : []),
    ...drops.map(([reason, rows]) => `Left out ${counted(rows.length, 'tensor')}: ${reason}`),
  ];
  return lines.map(plainText);
}

function auditVerdict(audit: Audit): string {
  const { mapped, missing, unexpected, shape_mismatched, duplicate } = audit;
  const countOf = (rows: readonly { destination: string }[]): number =>
    new Set(rows.map((row) => row.destination)).size;
  const faults = Object.entries({ missing, unexpected, 'of the wrong shape': shape_mismatched, duplicate })
    .filter(([, rows]) => rows.length > 0)
    .map(([kind, rows]) => `${groupDigits(countOf(rows))} ${kind}`);
  const route = `${audit.source_origin} onto ${audit.target_origin ?? 'itself'}`;
  const outcome = faults.length > 0 ? listSome(faults, 4) : 'no faults';
  return plainText(`Mapped ${counted(countOf(mapped), 'tensor')} of ${route}: ${outcome}.`);
}

export function auditReport(audit: Audit, paint: Paint): string {
  const verdict = auditVerdict(audit);
  return sections(
    factLines(audit),
    normalizerLines(audit, paint),
    ...faultTables(audit, paint),
    suggestionLines(audit, paint),
    [audit.fault_count > 0 ? paint('red', verdict) : verdict],
  );
}
