// Writes docs/receipt.schema.json from the built schema. Run `npm run format` afterwards.
import fs from 'node:fs';
import { receiptJsonSchema } from '../dist/run/receipt-schema.js';

fs.writeFileSync(
  new URL('../docs/receipt.schema.json', import.meta.url),
  `${JSON.stringify(receiptJsonSchema(), null, 2)}\n`,
);
