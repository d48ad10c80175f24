// Maps that are wrong, or that do not fit their source. Nothing here starts a worker.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { test } from 'node:test';
import { audit, convert } from '../../dist/index.js';
import { mapJsonSchema } from '../../dist/transforms/map/schema.js';
import { assertNothingWritten, refuses } from '../support/command.js';
import { bagOf, counting, mapFile, textFile } from '../support/maps.js';
import { floatTensor, safetensorsWith } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

const source = safetensorsWith([
  ...['attn.q', 'attn.k', 'e.0', 'e.1', 'e.3'].map((name) => counting(name, [4, 6])),
  counting('attn.v', [2, 5]),
  counting('cube', [2, 3, 4]),
  floatTensor('half', [4, 6], Array(24).fill(1), 'F16'),
]);

async function assertRefused(map, code, ...patterns) {
  const output = scratchPath('out');
  await refuses(convert(source, output, { map }), code, ...patterns);
  assertNothingWritten(output);
}

const withSteps = (...lines) => ['version: 1', 'steps:', ...lines].join('\n');

test('the published schema is current', () => {
  const published = JSON.parse(fs.readFileSync(new URL('../../docs/map.schema.json', import.meta.url), 'utf8'));
  assert.deepEqual(published, mapJsonSchema(), 'Run scripts/make-map-schema.js.');
});

const BAD_TEXTS = [
  ['', 1, 1, /not a map/],
  ['- prefix: a', 1, 1, /not a map/],
  ['steps: []', 1, 1, /version is missing; expected 1/],
  ['version: 2\nsteps: []\nnew: 1', 1, 10, /Update weightsmith/],
  ['version: 1\nSteps: []', 2, 1, /Did you mean steps/],
  ['version:\u00a01\nsteps: []', 1, 1, /no-break spaces/],
  [withSteps('\t- prefix: a'), 3, 1, /Indent with spaces/],
  [withSteps('  - drop: "a\\.b"'), 3, 13, /single quotes/],
  [withSteps('  - drop: *.bias'), 3, 11, /\.\* stands for any text/],
  [withSteps('  - drop: [qk]_proj'), 3, 15, /single quotes/],
  [withSteps('  - prefix: a', '---', 'version: 1'), 4, 1, /several documents/],
  [withSteps('  - prefix: a', '    prefix: b'), 4, 5, /given twice/],
  [withSteps('  - prefix: a', '    drop: b'), 4, 5, /both prefix and drop/],
  [withSteps('  - prefix: a', '  - concat: b'), 4, 5, /Did you mean/],
  [withSteps('  - rename: cube'), 3, 5, /to is missing/],
  [withSteps('  - rename: cube', '    too: b'), 4, 5, /Did you mean to\?/],
  [withSteps('  - rename: cube', '    to: 7'), 4, 9, /to is 7; expected text/],
  [withSteps('  - rename: (cube)', '    to: $2'), 4, 9, /has 1 group/],
  [withSteps('  - rename: (cube)', '    to: \\1'), 4, 9, /Write \$1/],
  [withSteps('  - rename: cube', '    to: a$#'), 4, 9, /only split/],
  [withSteps('  - drop:', '      - cube', '      - (?=a)'), 5, 9, /lookaround/],
  [withSteps("  - drop: '(a{999}){999}'"), 3, 11, /not valid/],
  [withSteps("  - drop: 'a{999}b{999}c{999}'"), 3, 11, /repeats too much/],
  [withSteps('  - cast: cube', '    to: q4_k'), 4, 9, /expected f32 or f16 or bf16/],
  [withSteps('  - split: cube', '    to: a'), 4, 9, /list of names/],
  [withSteps('  - split: cube', '    to: [a, b]', '    sizes: [1, 0]'), 5, 16, /at least 1/],
  [withSteps('  - split: cube', '    to: [a, b]', '    parts: 3'), 5, 12, /3 pieces for 2 names/],
  [withSteps('  - drop: &self [*self]'), 3, 17, /expected text/],
  [withSteps(`  - drop: [&a cube${', *a'.repeat(101)}]`), 3, 421, /100 aliases/],
];

test('an error in a map names its line and column', async () => {
  for (const [text, line, column, cause] of BAD_TEXTS) {
    await assertRefused(textFile(text), 'bad-map', new RegExp(`^map.yaml, line ${line}, column ${column}: `), cause);
  }
});

const MISFITS = [
  [{ drop: 'cubes' }, /matches no tensor. The nearest name by then is cube/],
  [{ drop: 'attn' }, /found within attn\..*whole name/],
  [{ drop: ['cube', 'nothing'] }, /the pattern nothing matches no tensor/],
  [{ rename: 'attn\\.[qk]', to: 'one' }, /attn.q and attn.k are both mapped to one/],
  [{ rename: 'half', to: 'cube' }, /cube and half are both mapped to cube/],
  [{ rename: 'cube(.*)', to: '$1' }, /A name has 1 to/],
  [{ rename: 'cube', to: '__metadata__' }, /is not __metadata__/],
  [{ transpose: 'cube' }, /cube \[2, 3, 4\] is not a matrix/],
  [{ transpose: 'cube', axes: [0, 1, -2] }, /each axis/],
  [{ split: 'cube', to: ['a', 'b'], axis: 3 }, /has no axis 3/],
  [{ split: 'cube', to: ['a', 'b'], axis: 1 }, /length 3, which does not divide into 2/],
  [{ split: 'cube', to: ['a', 'b'], sizes: [1, 2] }, /length 2, but the sizes add up to 3/],
  [{ concatenate: ['attn\\.q', 'attn\\.v'], to: 'a' }, /\[4, 6\] and attn.v \[2, 5\] do not fit/],
  [{ concatenate: ['attn\\.q', 'half'], to: 'a' }, /F32, but half is F16.*cast/],
  [{ concatenate: 'attn\\.[qk]', to: 'a' }, /no number says which is first/],
  [{ concatenate: 'e\\.(\\d)', to: 'a$1' }, /only e.0 goes into a0/],
  [{ concatenate: ['(attn)\\.q', '(e)\\.0'], to: '$1' }, /nothing from the pattern \(e\)/],
  [{ stack: 'e\\.\\d', to: 'e' }, /gap: e.3 comes next after e.1/],
  [{ stack: ['attn\\.q', 'cube'], to: 'a' }, /one shape/],
];

test('a step that does not fit stops the run before it writes', async () => {
  for (const [step, cause] of MISFITS) await assertRefused(mapFile(step), 'bad-map', /line 3, column \d+: /, cause);
});

test('a map past a limit is refused', async () => {
  await assertRefused(textFile(`#${' '.repeat(1_000_000)}`), 'limit-exceeded', /1,000,000 characters/);
  await assertRefused(textFile(`version: 1\nsteps: [${'a,'.repeat(5001)}]`), 'bad-map', /at most 5,000 entries/);
  await assertRefused(textFile('['.repeat(5000)), 'bad-map', /not valid YAML/);
  await assertRefused(mapFile(...Array(17).fill({ transpose: 'half' })), 'bad-map', /line 19.*16 steps/);
  await assertRefused(mapFile(...Array(12).fill({ rename: '.*', to: '$0$0' })), 'bad-map', /1,000 characters/);
  const levels = [...'bcdefgh'].map((name, at) => `${name}: &${name} [${Array(9).fill(`*${'abcdefg'[at]}`)}]`);
  await assertRefused(textFile(['a: &a [x]', ...levels].join('\n')), 'bad-map', /aliases repeat/);
});

test('a pattern that would backtrack for ever is answered', async () => {
  const map = mapFile({ drop: '(a+)+b', optional: true });
  assert.equal((await audit(bagOf({ ['a'.repeat(200)]: [1] }), { map })).mapped_count, 1);
});

test('a map reads the same however it was saved', async () => {
  const text = withSteps(
    '',
    '  # é',
    "  - rename: &q 'attn\\.(q)'  ",
    '    to: é.$1',
    '  - {drop: *q, optional: true}',
    '',
  );
  const utf16 = Buffer.from(`\ufeff${text}`, 'utf16le');
  for (const content of [text, `\ufeff${text}`, text.replaceAll('\n', '\r\n'), text.replaceAll('\n', '\r'), utf16]) {
    const { mapped } = await audit(source, { map: textFile(content) });
    assert.equal(mapped.find((row) => row.source === 'attn.q').destination, 'é.q');
  }
});
