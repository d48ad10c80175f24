// What the record of a release must hold. Names in it reach commands on the card, so they are held to their forms.
import { z } from 'zod';
import { REPOSITORY } from '../io/hub/reference.js';
import { asFileName } from '../io/model-name.js';

const repository = z.string().regex(REPOSITORY).optional();
/** JSON spells a figure that is not finite as null. */
const figure = z.number().catch(NaN);
const estimate = z.object({ value: figure, error: figure });
const quality = z.object({ divergence: estimate, divergence99: figure, sameTop: estimate, perplexity: estimate });

export const recordSchema = z.object({
  format: z.literal('weightsmith-release'),
  formatVersion: z.literal(1),
  facts: z.object({
    name: z.string().refine((name) => asFileName(name) === name),
    baseModel: repository,
    repoId: repository,
    inherited: z.record(z.string(), z.array(z.string())),
  }),
  measurements: z.object({ text: z.string(), tokens: z.int(), qualities: z.record(z.string(), quality) }).optional(),
  written: z.record(z.string(), z.string()),
});
