// Imports point one way: a folder of src/ may use only those before it here, and no files or folders form a cycle.
import { cruise } from 'dependency-cruiser';

const LAYERS = [
  'text',
  'threads',
  'io',
  'kernels',
  'tensor',
  'quant',
  'containers',
  'tokenizers',
  'models',
  'checkpoint',
  'plan',
  'recipes',
  'formats',
  'engine',
  'run',
  'transforms',
  'llama-cpp',
  'fit',
  'release',
  'commands',
  'report',
  'cli',
];
/** With a TypeScript that it cannot read, dependency-cruiser finds no modules and no faults. */
const FEWEST_MODULES = 100;

const rule = (name, from, to) => ({ name, severity: 'error', from, to });
const inFolders = (folders) => `^src/(${folders.join('|')})/`;
const stayApart = (layer) =>
  rule(
    `${layer}-stay-apart`,
    { path: `^src/${layer}/([^/]+)/` },
    { path: `^src/${layer}/[^/]+/`, pathNot: `^src/${layer}/($1|shared)/` },
  );

const forbidden = [
  ...LAYERS.slice(0, -1).map((layer, index) =>
    rule(`${layer}-imports-upward`, { path: inFolders([layer]) }, { path: inFolders(LAYERS.slice(index + 1)) }),
  ),
  rule('unknown-layer', { path: '^src/[^/]+/', pathNot: inFolders(LAYERS) }, {}),
  rule('base-imports-upward', { path: '^src/[^/]+$', pathNot: '^src/index' }, { path: inFolders(LAYERS) }),
  stayApart('containers'),
  stayApart('commands'),
  rule(
    'engine-knows-no-format',
    { path: '^src/engine/' },
    { path: '^src/(containers/[^/]+|quant/[^/]+|tokenizers|models|checkpoint|recipes|formats)/' },
  ),
  rule('file-cycle', {}, { circular: true }),
];

/** The two entries of one folder that an import leads from and to: `src/a/b/c.ts` and `src/a/d.ts` give `src/a/b` and `src/a/d.ts`. */
function neighbours(importer, imported) {
  const [from, to] = [importer.split('/'), imported.split('/')];
  const depth = from.findIndex((name, index) => name !== to[index]) + 1;
  return [from.slice(0, depth).join('/'), to.slice(0, depth).join('/')];
}

/** Counts each folder as one, beside the files and folders around it. Imports of types count too. */
function folderCycles(modules) {
  const edges = new Map();
  for (const { source, dependencies } of modules) {
    for (const { resolved } of dependencies) {
      const [from, to] = neighbours(source, resolved);
      edges.set(from, (edges.get(from) ?? new Set()).add(to));
    }
  }
  const cycles = [];
  const finished = new Set();
  function visit(entry, trail) {
    if (trail.includes(entry)) cycles.push([...trail.slice(trail.indexOf(entry)), entry]);
    if (trail.includes(entry) || finished.has(entry)) return;
    for (const next of edges.get(entry) ?? []) visit(next, [...trail, entry]);
    finished.add(entry);
  }
  for (const entry of edges.keys()) visit(entry, []);
  return cycles.filter((cycle) => cycle.some((entry) => !entry.endsWith('.ts')));
}

const options = { validate: true, ruleSet: { forbidden }, includeOnly: '^src/', tsPreCompilationDeps: true };
const { summary, modules } = (await cruise(['src'], options)).output;
const faults = [
  ...summary.violations.map(({ rule: broken, from, to }) => `${broken.name}: ${from} imports ${to}`),
  ...folderCycles(modules).map((cycle) => `folder-cycle: ${cycle.join(' imports ')}`),
];
for (const fault of faults) console.error(fault);
console.log(`${summary.totalDependenciesCruised} imports in ${summary.totalCruised} modules checked.`);
if (faults.length > 0 || summary.totalCruised < FEWEST_MODULES) process.exit(1);
