// What a map file may hold. docs/map.schema.json is made from this.
import { z } from 'zod';

export const MAP_VERSION = 1;
const MAX_STEPS = 5000;
export const MAX_NAME_LENGTH = 1000;
export const MAX_PIECES = 65_536;

const text = z.string().min(1).max(MAX_NAME_LENGTH);
const pattern = text.describe("An RE2 regular expression that covers a tensor's whole name.");
const patterns = z.union([pattern, z.array(pattern).min(1)]);
const name = text.describe("A new name, in which $1 stands for the pattern's first group.");
const axis = z.int().optional().describe('Counted from 0, or from the end if negative. By default 0.');
const size = z.int().min(1);

function step<Shape extends z.ZodRawShape>(description: string, shape: Shape) {
  const optional = z.boolean().optional().describe('Whether the step may match nothing.');
  return z.strictObject({ ...shape, optional }).describe(description);
}

/** By the key that names each kind. */
export const STEPS = {
  rename: step('Gives tensors new names.', { rename: pattern, to: name }),
  prefix: step('Puts text before every name, or before those that match.', {
    prefix: text,
    match: patterns.optional(),
  }),
  drop: step('Leaves tensors out.', {
    drop: patterns,
    reason: text.optional().describe('For the audit and the receipt.'),
  }),
  cast: step('Gives tensors a float type.', {
    cast: patterns,
    to: z.enum(['f32', 'f16', 'bf16', 'F32', 'F16', 'BF16']),
  }),
  transpose: step("Swaps a matrix's axes, or puts any tensor's in a new order.", {
    transpose: patterns,
    axes: z.array(z.int()).optional().describe('The old axes in their new order, as for torch.permute.'),
  }),
  split: step('Cuts each tensor into several along an axis.', {
    split: pattern,
    to: z
      .union([name, z.array(name).min(2)])
      .describe("A name for each piece, or one in which $# is the piece's number."),
    axis,
    sizes: z.array(size).min(1).optional().describe('The length of each piece.'),
    parts: size.max(MAX_PIECES).optional().describe('A number of equal pieces.'),
  }),
  concatenate: step('Joins the tensors that get one name along an axis that they have.', {
    concatenate: patterns,
    to: name,
    axis,
  }),
  stack: step('Joins the tensors that get one name along a new axis.', { stack: patterns, to: name, axis }),
};

export type StepKind = keyof typeof STEPS;
export type WrittenStep<Kind extends StepKind = StepKind> = z.infer<(typeof STEPS)[Kind]>;

/** A map whose steps are checked by `eachStep`. */
export function mapOf<Step extends z.ZodType>(eachStep: Step) {
  return z.strictObject({
    $schema: z.string().optional(),
    version: z.literal(MAP_VERSION).describe("The map format's version."),
    steps: z.array(eachStep).max(MAX_STEPS).describe('Each works on what the one before it left.'),
  });
}

export function mapJsonSchema(): object {
  const whole = mapOf(z.union(Object.values(STEPS))).meta({ title: 'weightsmith map' });
  return z.toJSONSchema(whole, { target: 'draft-7' });
}
