// The report of `list`.
import type { ArchitectureListing } from '../commands/list/index.js';
import type { TypeListing } from '../commands/list/types.js';
import { groupBy } from '../group-by.js';
import { formatBytes, groupDigits } from '../text/phrases.js';
import { type Paint, rightAligned, sections, table } from './terminal.js';

export function architecturesReport({ architectures, refused }: ArchitectureListing, paint: Paint): string {
  const rows = architectures.map(({ name, gguf, mlx, modelTypes }) => [
    name,
    gguf.join(', '),
    mlx ? 'yes' : 'no',
    modelTypes.join(', '),
  ]);
  const refusals = refused.map(({ name, reason }) => [name, reason]);
  return sections(
    table(['Family', 'Name in GGUF', 'MLX', 'model_type'], rows, paint),
    table(['Refused', 'Why'], refusals, paint),
    ["For any other, make a GGUF with llama.cpp's convert_hf_to_gguf.py, and then run `weightsmith quantize` on it."],
  );
}

const FORMAT_TITLES = { gguf: 'GGUF', mlx: 'MLX', hf: 'Safetensors' };

export function typesReport({ types }: TypeListing, paint: Paint): string {
  const hasSizes = types.some(({ bytes, bitsPerWeight }) => bytes !== undefined || bitsPerWeight === undefined);
  const tables = [...groupBy(types, ({ format }) => format).values()].map((members) => {
    const rows = members.map(({ name, bitsPerWeight, bytes, note }) => {
      const sizes = bytes === undefined ? ['', ''] : [formatBytes(bytes), groupDigits(bytes)];
      return [name, bitsPerWeight?.toFixed(2) ?? '', ...(hasSizes ? sizes : []), note];
    });
    const numbers = rightAligned('Bits', ...(hasSizes ? ['Size', 'Bytes'] : []));
    return table([FORMAT_TITLES[members[0].format], ...numbers, 'When to choose it'], rows, paint);
  });
  const meaning = hasSizes
    ? 'Sizes are of all the files that `convert` writes. An importance matrix changes a few mixes slightly.'
    : 'Bits are for each weight: of an 8B Llama for GGUF, and otherwise of a quantized layer. `list types SRC` gives exact sizes.';
  return sections(...tables, [meaning, 'mlx-Nbit also comes as -g32 and -g128, and w4a16 and w8a16 as -g64 and -g32.']);
}
