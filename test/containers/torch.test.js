import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { convert, inspect } from '../../dist/index.js';
import { warningCodes } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { floatsOf, readTensors } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import {
  dictionary,
  fileOf,
  integer,
  pickle,
  tensor,
  tensorLines,
  text,
  tuple,
  VECTORS,
  vectorBytes,
  vectorFile,
  zipOf,
} from '../support/torch.js';

const floats = (...values) => Buffer.from(Float32Array.from(values).buffer);
const one = tensor({ shape: [1] });
const namesIn = async (file) => (await inspect(file)).files[0].tensors.map(({ name }) => name);
const namesOf = (saved) => namesIn(zipOf(pickle(saved), { 0: floats(1) }));
const messageOf = ({ warnings }, code) => warnings.find((warning) => warning.code === code).message;

for (const [name, { tensors }] of Object.entries(VECTORS)) {
  if (!tensors) continue;
  test(`${name}, from torch.save, has PyTorch's tensors in its order`, async () => {
    assert.deepEqual(await tensorLines(vectorFile(name)), tensors);
  });
}

test('a file is told by its content, and its safetensors copy is marked for PyTorch', async () => {
  const file = fileOf(vectorBytes('views.pt'), 'model.safetensors');
  const { container, dialect, files } = await inspect(file, { stats: true });
  assert.deepEqual([container, dialect], ['pytorch', 'hf']);
  const byName = new Map(files[0].tensors.map((each) => [each.name, each]));
  assert.deepEqual([byName.get('transposed').strides, byName.get('middle').strides], [[1, 4], undefined]);
  const { min, max, mean } = byName.get('stepped').stats;
  assert.deepEqual([min, max, mean], [1, 21, 11]);
  const output = scratchPath('out.safetensors');
  await convert(file, output);
  assert.deepEqual((await inspect(output)).metadata, { format: 'pt' });
  assert.match((await commandLine(['inspect', file])).stdout, /PyTorch/);
});

test('what a training checkpoint holds beside its weights is named, and not run', async () => {
  for (const name of ['training.pt', 'training-legacy.pt']) {
    const file = vectorFile(name);
    const cwd = path.dirname(file);
    const { status, stdout } = await commandLine(['inspect', name, '--json'], { cwd });
    const result = JSON.parse(stdout);
    assert.deepEqual(
      [status, warningCodes(result), fs.readdirSync(cwd)],
      [0, ['unwrapped', 'skipped-objects'], [name]],
    );
    assert.match(
      messageOf(result, 'skipped-objects'),
      /args \(argparse\.Namespace\), hook \(posix\.system\), optimizer \(an optimizer's state\), epoch and history\./,
    );
  }
});

test('tensors that have no plain values are skipped by name', async () => {
  const message = messageOf(await inspect(vectorFile('unreadable.pt')), 'skipped-tensors');
  assert.match(message, /5 tensors.*sparse \(sparse\), quantized \(quantized by PyTorch\), wide \(torch\.complex128\)/);
  assert.match(message, /conjugate \(a conjugate or negated view\) and meta \(on the meta device/);
});

test('a wrapper key is left out only where no doubt and no clash results', async () => {
  const weights = dictionary({ w: one });
  assert.deepEqual(await namesOf(dictionary({ model: weights, ema: weights })), ['w', 'ema.w']);
  assert.deepEqual(await namesOf(dictionary({ model: text('resnet'), state_dict: weights })), ['w']);
  assert.deepEqual(await namesOf(dictionary({ model: weights, state_dict: weights })), ['model.w', 'state_dict.w']);
  assert.deepEqual(await namesOf(dictionary({ model: weights, w: one })), ['model.w', 'w']);
  assert.deepEqual(await namesOf(dictionary({ 'model.w': one })), ['model.w']);
});

test('a lone tensor, a list, and an optimizer in a file of its own are read', async () => {
  assert.deepEqual(await namesOf(one), ['tensor']);
  assert.deepEqual(await namesOf(tuple([one, one])), ['0', '1']);
  assert.deepEqual(await namesOf(dictionary({ state: tuple([one]), param_groups: ']' })), ['state.0']);
});

test("Python 2's strings and ordered dictionaries are read", async () => {
  const pairs = tuple([tuple([tuple(['U\x01b', one]), tuple(['U\x01a', one])])]);
  const file = zipOf(pickle('ccollections\nOrderedDict\n', pairs, 'R'), { 0: floats(1) });
  assert.deepEqual(await namesIn(file), ['b', 'a']);
});

test('a dictionary that holds itself is read once', async () => {
  const file = zipOf(pickle('}q\x00(', text('w'), one, text('self'), 'h\x00u'), { 0: floats(1) });
  assert.deepEqual(await namesIn(file), ['w']);
  assert.match(messageOf(await inspect(file), 'skipped-objects'), /self \(it holds itself\)/);
});

test('tensors past 4 GiB are found, in a storage that large and after it', async () => {
  const elements = 2 ** 30 + 8;
  const saved = dictionary({
    far: tensor({ key: '0', offset: elements - 2, shape: [2] }),
    after: tensor({ key: '1', shape: [3] }),
  });
  const file = zipOf(pickle(saved), { 0: 4 * elements, 1: floats(7, 8, 9) });
  const [far, after] = (await inspect(file)).files[0].tensors;
  const afterHeaderBytes = 30 + 'archive/data/1'.length + 28;
  const descriptor = fs.openSync(file, 'r+');
  fs.writeSync(descriptor, floats(5, 6), 0, 8, after.offset - afterHeaderBytes - 8);
  fs.closeSync(descriptor);
  assert.ok(far.offset > 2 ** 32);

  const output = scratchPath('out.safetensors');
  await convert(file, output);
  const tensors = await readTensors(output);
  assert.deepEqual([...floatsOf(tensors.far), ...floatsOf(tensors.after)], [5, 6, 7, 8, 9]);
});

test('a legacy pickle may be longer than the first read, and its storage a part of another', async () => {
  const head = vectorBytes('views-legacy.pt').subarray(0, 15);
  const part = tuple([text('part'), integer(1), integer(2)]);
  const storage = tuple([text('storage'), 'ctorch\nFloatStorage\n', text('k'), text('cpu'), integer(3), part]);
  const args = tuple([storage, 'Q', integer(1), tuple([integer(1)]), tuple([integer(1)])]);
  const saved = pickle(
    '}(',
    text('note'),
    text('x'.repeat(300_000)),
    text('w'),
    'ctorch._utils\n_rebuild_tensor\n',
    args,
    'Ru',
  );
  const count = Buffer.from(BigInt64Array.of(3n).buffer);
  const pickles = [head, pickle(integer(1001)), pickle('}'), saved, pickle(tuple([text('k')]))];
  const { w } = await readTensors(fileOf(Buffer.concat([...pickles, count, floats(1, 2, 3)])));
  assert.deepEqual([...floatsOf(w)], [3]);
});
