// The report of `list`.
import type { ArchitectureListing } from '../commands/list/index.js';
import { type Paint, sections, table } from './terminal.js';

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
