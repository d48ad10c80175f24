// Writes everything that test/vectors/ expects, from the reference tools. Run `node conformance/install.js` first.
import fs from 'node:fs';
import { fileURLToPath } from 'node:url';
import { toyLlama } from '../test/support/models.js';
import { CASES, LLAMA3_ROPE } from '../test/vectors/models/cases.js';
import { describeGgufs, referenceConvert, referenceQuantize, script } from './reference.js';
import { LLAMA_SOURCE, python } from './tools.js';
import './make-affine-vectors.js';
import './make-architecture-vectors.js';
import './make-bnb-vectors.js';
import './make-served-vectors.js';
import './make-lattice-vectors.js';
import './make-quantize-vectors.js';
import './make-torch-vectors.js';

python(script('make_kernel_vectors.py'));
python(fileURLToPath(new URL('../test/vectors/tokenizers/make.py', import.meta.url)), LLAMA_SOURCE);

const cases = Object.entries(CASES);
const [scaled, ...converted] = referenceConvert([
  { folder: toyLlama({ config: { rope_scaling: LLAMA3_ROPE } }), outtype: 'bf16', pre: 'gpt-2' },
  ...cases.map(([, { build, outtype }]) => ({ folder: build(), outtype, pre: 'gpt-2' })),
]);

const models = cases.map(([name, { types }], index) => {
  const described = describeGgufs(types.map((type) => referenceQuantize(converted[index], type)));
  const [{ tensors, metadata }] = described;
  const settings = Object.entries(metadata).filter(([key]) => !key.startsWith('general.'));
  const byType = types.map((type, at) => [
    type,
    {
      fileType: described[at].metadata['general.file_type'][1],
      tensors: Object.values(described[at].tensors).join(', '),
    },
  ]);
  return [
    name,
    {
      names: Object.keys(tensors).join(' '),
      settings: Object.fromEntries(settings.map(([key, [, value]]) => [key, value])),
      types: Object.fromEntries(byType),
    },
  ];
});

const expected = {
  models: Object.fromEntries(models),
  llama3RopeFrequencies: describeGgufs([scaled])[0].ropeFrequencies,
  everySafetensorsDtype: python(script('safetensors_vector.py')).trim(),
};
fs.writeFileSync(
  new URL('../test/vectors/models/expected.json', import.meta.url),
  `${JSON.stringify(expected, null, 2)}\n`,
);
