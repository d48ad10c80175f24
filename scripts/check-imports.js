// Imports point one way: a folder of src/ may use only those before it here.
import { cruise } from 'dependency-cruiser';

const LAYERS = [
  'text',
  'threads',
  'io',
  'encodings',
  'containers',
  'models',
  'checkpoint',
  'recipes',
  'plan',
  'engine',
  'jobs',
  'report',
  'cli',
];
/** With a TypeScript that it cannot read, dependency-cruiser finds no modules and no faults. */
const FEWEST_MODULES = 100;

const rule = (name, from, to) => ({ name, severity: 'error', from, to });
const inFolders = (folders) => `^src/(${folders.join('|')})/`;

const forbidden = [
  ...LAYERS.slice(0, -1).map((layer, index) =>
    rule(`${layer}-imports-upward`, { path: inFolders([layer]) }, { path: inFolders(LAYERS.slice(index + 1)) }),
  ),
  rule('unknown-layer', { path: '^src/[^/]+/', pathNot: inFolders(LAYERS) }, {}),
  rule('base-imports-upward', { path: '^src/[^/]+$', pathNot: '^src/index' }, { path: inFolders(LAYERS) }),
  rule(
    'containers-stay-apart',
    { path: '^src/containers/([^/]+)/' },
    { path: '^src/containers/[^/]+/', pathNot: '^src/containers/$1/' },
  ),
  rule('engine-knows-no-format', { path: '^src/engine/' }, { path: '^src/(containers/[^/]+|models|recipes)/' }),
  rule('no-cycles', {}, { circular: true, viaOnly: { dependencyTypesNot: ['type-only'] } }),
];

const options = { validate: true, ruleSet: { forbidden }, includeOnly: '^src/', tsPreCompilationDeps: true };
const { summary } = (await cruise(['src'], options)).output;
for (const { rule: broken, from, to } of summary.violations) console.error(`${broken.name}: ${from} imports ${to}`);
console.log(`${summary.totalDependenciesCruised} imports in ${summary.totalCruised} modules checked.`);
if (summary.violations.length > 0 || summary.totalCruised < FEWEST_MODULES) process.exit(1);
