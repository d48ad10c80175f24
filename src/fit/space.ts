import type { Plan } from '../plan/plan.js';
import type { RuleList } from '../recipes/rules/parse.js';
import type { TypedTensor } from '../tensor/draft.js';
import type { NamedView } from '../tensor/view.js';

/** The models that one dialect could make of a source. A `type` is as a parsed rule has it, such as `MLX-4BIT`. */
export interface Space {
  /** With the types that they would keep. */
  readonly tensors: readonly TypedTensor[];
  /** A tensor's bytes in a file are a multiple of this. */
  readonly alignment: number;
  isQuantizable(tensor: TypedTensor): boolean;
  defaultTypes(tensor: TypedTensor): readonly string[];
  /** Undefined if the tensor's rows do not fit the type. */
  dtypeUnder(tensor: TypedTensor, type: string): string | undefined;
  /** The dtype that `convert` gives in place of a type that does not fit. */
  fallback(tensor: TypedTensor, type: string): string;
  /** Whether `convert` would refuse the dtype for want of importances. */
  lacksImportance(tensor: TypedTensor, dtype: string): boolean;
  /** The same weight as a GGUF has it, which is how an importance matrix knows it. */
  inGguf(tensor: TypedTensor): NamedView | undefined;
  /** By the name of each preset, the dtype that it gives each tensor. */
  presets(): Map<string, ReadonlyMap<string, string>>;
  /** What `convert` plans under these rules. */
  plan(rules: RuleList): Promise<Plan>;
}
