// Writes docs/map.schema.json from the built schema. Run `npm run format` afterwards.
import fs from 'node:fs';
import { mapJsonSchema } from '../dist/transforms/map/schema.js';

fs.writeFileSync(new URL('../docs/map.schema.json', import.meta.url), `${JSON.stringify(mapJsonSchema(), null, 2)}\n`);
