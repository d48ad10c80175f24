// The reports of the commands that examine one model: `inspect`, `meta` and `verify`.
import type { InspectedTensor, Inspection } from '../commands/inspect/index.js';
import type { MetadataEntry } from '../commands/meta/read.js';
import type { Verification } from '../commands/verify/index.js';
import { groupBy } from '../group-by.js';
import { sortNaturally } from '../text/order.js';
import {
  counted,
  formatBytes,
  formatShape,
  groupDigits,
  plainLines,
  plainText,
  shortestFloat32,
} from '../text/phrases.js';
import { quantTable } from './release.js';
import {
  FOLD_COLUMNS,
  foldCells,
  foldLayers,
  parametersPhrase,
  sharesTable,
  sizePhrase,
  tensorsPhrase,
} from './tensors.js';
import { type Paint, rightAligned, sections, table } from './terminal.js';

const MOST_FOLDED_ROWS = 60;

/** What people call each container, and a dialect in one where that has a name of its own. */
const STORAGE_NAMES: Readonly<Record<string, string>> = {
  safetensors: 'safetensors',
  'mlx safetensors': 'MLX safetensors',
  gguf: 'GGUF',
  pytorch: 'PyTorch',
  'flash-moe': 'flash-moe pack',
};

export type Fact = readonly [label: string, value: string];

/** Each code once. It is empty if there is no warning. */
export function warningCodes(warnings: readonly { readonly code: string }[]): string {
  return [...new Set(warnings.map(({ code }) => code))].join(', ');
}

function projectorFacts({ projector }: Inspection): Fact[] {
  if (!projector) return [];
  const models = projector.modelTypes.length > 0 ? `, for ${projector.modelTypes.join(', ')}` : '';
  return [['Projector', `${projector.type ?? 'audio'}${models}`]];
}

function adapterFacts({ adapter }: Inspection): Fact[] {
  if (!adapter) return [];
  const { kind, rank, otherRanks, alpha, targets, base } = adapter;
  const others = otherRanks.length > 0 ? ` (also ${otherRanks.join(', ')})` : '';
  const settings = [
    rank !== null && `rank ${rank}${others}`,
    alpha !== null && `alpha ${shortestFloat32(Math.fround(alpha))}`,
  ];
  return [
    ['Adapter', [kind, ...settings].filter(Boolean).join(', ')],
    ['Targets', targets.join(', ') || 'no layer'],
    ['Base', base ?? 'not declared'],
  ];
}

export function inspectionFacts(inspection: Inspection): Fact[] {
  const { dialect, container, architecture, metadata, files, parameters, warnings } = inspection;
  const name = dialect === 'gguf' ? metadata['general.name'] : undefined;
  const storage = STORAGE_NAMES[`${dialect} ${container}`] ?? STORAGE_NAMES[container];

  return [
    ...(typeof name === 'string' ? [['Name', name] as const] : []),
    ['Architecture', architecture ?? 'not declared'],
    ...projectorFacts(inspection),
    ...adapterFacts(inspection),
    ['Format', `${storage}, ${tensorsPhrase(files)} in ${counted(files.length, 'file')}`],
    ['Parameters', parametersPhrase(parameters)],
    ['Size', sizePhrase(inspection)],
    ['Problems', warningCodes(warnings) || 'none found'],
  ];
}

function foldedTensors(tensors: readonly InspectedTensor[], paint: Paint): string[] {
  const folds = foldLayers(tensors);
  const lines = table(FOLD_COLUMNS, folds.slice(0, MOST_FOLDED_ROWS).map(foldCells), paint);
  const hidden = folds.length - MOST_FOLDED_ROWS;
  return hidden > 0 ? [...lines, `… and ${counted(hidden, 'more row')}; --tensors lists every tensor.`] : lines;
}

function statsCells({ stats }: InspectedTensor): string[] {
  if (!stats) return [];
  const measures = [stats.min, stats.max, stats.mean, stats.std].map((value) => value?.toPrecision(3) ?? '');
  return [...measures, ...[stats.zeros, stats.nan, stats.infinite].map(groupDigits)];
}

function everyTensor(tensors: readonly InspectedTensor[], paint: Paint): string[] {
  const statsTitles = tensors.some(({ stats }) => stats) ? ['Min', 'Max', 'Mean', 'Std', 'Zeros', 'NaN', 'Inf'] : [];
  const columns = ['Tensor', 'Type', 'Shape', ...rightAligned('Size', ...statsTitles)];
  const rows = sortNaturally(tensors, ({ name }) => name).map((tensor) => [
    tensor.name,
    tensor.dtype,
    formatShape(tensor.shape),
    formatBytes(tensor.bytes),
    ...statsCells(tensor),
  ]);
  return table(columns, rows, paint);
}

export function inspectionReport(inspection: Inspection, listsEveryTensor: boolean, paint: Paint): string {
  const tensors = inspection.files.flatMap((file) => file.tensors);
  const facts = inspectionFacts(inspection).map(([label, value]) => `  ${label.padEnd(14)}${plainText(value)}`);
  const head = [paint('bold', plainText(inspection.source)), ...facts];
  if (tensors.length === 0) return sections(head);
  return sections(
    inspection.quants ? quantTable(inspection.quants, paint) : [],
    head,
    sharesTable('Type', inspection.types, paint),
    sharesTable('Role', inspection.roles, paint),
    listsEveryTensor ? everyTensor(tensors, paint) : foldedTensors(tensors, paint),
  );
}

const WIDEST_VALUE = 70;

function valueText({ type, value }: MetadataEntry): string {
  if (typeof value === 'number') return String(type === 'float32' ? shortestFloat32(value) : value);
  if (typeof value !== 'object' || value === null) return String(value);
  return Array.isArray(value) || !('length' in value)
    ? JSON.stringify(value)
    : `${groupDigits(Number(value.length))} items`;
}

/** A table of keys, or one whole value with nothing around it, for scripts. */
export function metadataReport(entries: readonly MetadataEntry[], isOneValue: boolean, paint: Paint): string {
  const [first] = entries;
  if (first && isOneValue) return plainLines(valueText(first)).replace(/\n$/, '');
  const rows = entries.map((entry) => {
    const text = valueText(entry).replace(/\s+/g, ' ');
    return [entry.key, entry.type, text.length > WIDEST_VALUE ? `${text.slice(0, WIDEST_VALUE)}…` : text];
  });
  return table(['Key', 'Type', 'Value'], rows, paint).join('\n');
}

/** Of one code in one check. A wrong config can make thousands. */
const MOST_ALIKE = 50;

function findingLines({ findings }: Verification, paint: Paint): string[] {
  return [...groupBy(findings, ({ check, code }) => `${check} ${code}`).values()].flatMap((alike) => {
    const lines = alike
      .slice(0, MOST_ALIKE)
      .map(({ code, message }) => `${paint('red', `[${code}]`)} ${plainText(message)}`);
    const rest = alike.length - lines.length;
    return rest > 0 ? [...lines, `And ${rest} more of this kind, which --json lists.`] : lines;
  });
}

export function verificationReport(verification: Verification, paint: Paint): string {
  const rows = verification.checks.map(({ name, status, detail }) => [name, status, detail]);
  const checks = table(['Check', 'Result', 'Detail'], rows, paint);
  const name = plainText(verification.model);
  const faulty = paint('red', `${name} has ${counted(verification.findings.length, 'finding')}.`);
  const verdict = verification.ok ? `No fault was found in ${name}.` : faulty;
  return sections(checks, findingLines(verification, paint), [verdict]);
}
