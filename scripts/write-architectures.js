// Rewrites the table in docs/reference/architectures.md from the built registry. `npm run format` then aligns it.
import fs from 'node:fs';
import { fileURLToPath } from 'node:url';
import { list } from '../dist/index.js';

export const TABLE = /^\| Family .*\n(\|.*\n)+/m;

export async function architecturesTable() {
  const asCode = (names) => names.map((name) => `\`${name}\``).join(', ');
  const { architectures } = await list('architectures');
  const rows = [
    ['Family', '`model_type`', 'Name in GGUF', 'MLX'],
    ['-', '-', '-', '-'],
    ...architectures.map(({ name, modelTypes, gguf, mlx }) => [
      name,
      asCode(modelTypes),
      asCode(gguf),
      mlx ? 'yes' : 'no',
    ]),
  ];
  return rows.map((cells) => `| ${cells.join(' | ')} |\n`).join('');
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const page = new URL('../docs/reference/architectures.md', import.meta.url);
  fs.writeFileSync(page, fs.readFileSync(page, 'utf8').replace(TABLE, await architecturesTable()));
}
