// What a format is to the rest of the program. Each has a folder, and a line in ../index.ts.

import type { Checkpoint, Contents, Dialect } from '../../checkpoint/checkpoint.js';
import type { Destination } from '../../io/output/destination.js';
import type { Plan } from '../../plan/plan.js';
import type { ParsedType } from '../../quant/index.js';
import type { ImportanceMatrix } from '../../recipes/importance.js';
import type { Preset } from '../../recipes/presets.js';
import type { RuleList } from '../../recipes/rules.js';
import type { Importance, TypedTensor } from '../../tensor/draft.js';
import type { NamedView } from '../../tensor/view.js';
import type { Examiner } from './examine.js';
import type { FoundFiles } from './found-files.js';

export interface Format {
  /** As `--to` and a checkpoint's `format` spell it. */
  readonly name: string;
  /** Whether these are its files. It is asked only if the formats after it in the registry have said no. */
  detect(found: FoundFiles): boolean | Promise<boolean>;
  /** Reads their headers. */
  open(found: FoundFiles): Promise<Contents>;
  /** What it tells `inspect`, `verify` and `diff`. Absent where it is examined as the most general format is. */
  examine?(checkpoint?: Checkpoint): Promise<Examiner>;
  /** Absent where `convert` does not write it. */
  readonly output?: Output;
}

export interface OutputFormat extends Format {
  readonly name: Dialect;
  readonly output: Output;
}

/** The settings of `convert` that only some formats read. */
export type FormatSetting =
  'splitExperts' | 'doubleQuant' | 'imatrix' | 'refine' | 'tensorTypeFile' | 'preTokenizer' | 'name' | 'vision';

/** What is needed to check a request. The code that writes is loaded only for the format that is chosen. */
export interface Output {
  /** Ends the name of a destination that is one file. */
  readonly suffix: string;
  /** Whether a destination without that suffix is a folder. If not, it is a file, and its shards lie beside it. */
  readonly writesFolders: boolean;
  readonly settings: readonly FormatSetting[];
  /** Whether a type, as a user writes it, is a quantized one that only this format holds. */
  ownsType(type: string): boolean;
  /** The `--type` for a destination that is named as `4bit`, where that is not MLX's or bitsandbytes'. */
  typeOfWidth?(bits: number): string | undefined;
  /** Refuses settings that it reads, but that do not go together. */
  checkSettings?(settings: ConversionSettings): void;
  /** Drafts the model's tensors under the format's names, gives each its type, and lays out the files. */
  plan(checkpoint: Checkpoint, target: Target, guidance: Guidance): Promise<Plan>;
  /** Absent where `fit` cannot choose its types. */
  readonly fitting?: () => Promise<Fitting>;
}

/** Those of `convert`'s options that formats read, or are chosen by. commands/convert/options.ts says what each means. */
export interface ConversionSettings {
  readonly to?: Dialect;
  readonly type?: string;
  readonly fit?: number;
  readonly doubleQuant?: boolean;
  readonly splitExperts?: boolean;
  readonly vision?: boolean;
  readonly recipe?: string;
  readonly tensorTypeFile?: string;
  readonly imatrix?: string;
  readonly refine?: boolean;
  readonly maxShardSize?: number;
  readonly allowRequantize?: boolean;
  readonly allowNonFinite?: boolean;
  readonly strict?: boolean;
  readonly preTokenizer?: string;
  readonly name?: string;
}

/** What a folder's own model card needs to know, as a receipt records it. */
export interface CardRequest {
  /** The source's repository. */
  readonly baseModel?: string;
  /** Set where the destination has a card that the user wrote, which stays. */
  readonly isUsers?: boolean;
}

/** A checked request. */
export interface Target extends Omit<ConversionSettings, 'to'> {
  /** Undefined where only the source can tell. */
  readonly format: OutputFormat | undefined;
  readonly preset: Preset | undefined;
  /** Set in place of a preset where `type` is a scheme's. */
  readonly parsedType: ParsedType | undefined;
  readonly destination: Destination;
  /** Of the source's folder, where a new GGUF is named after it. */
  readonly sourceName?: string;
  /** Without it, the source's card is copied. */
  readonly card?: CardRequest;
  /** The name of an adapter that has been merged, for that card. */
  readonly adapter?: string;
  /** As the job has it. */
  readonly followsB9222?: boolean;
  readonly dropsTowers?: boolean;
}

/** What a plan follows besides its target. */
export interface Guidance {
  readonly rules: RuleList | undefined;
  readonly matrix: ImportanceMatrix | undefined;
  readonly signal?: AbortSignal;
  readonly dryRun?: boolean;
}

/** What `fit` needs of a format. */
export interface Fitting {
  /** The types to choose among, for people. */
  readonly typesHelp: string;
  /** `type` is in capitals. */
  canWrite(type: string): boolean;
  space(checkpoint: Checkpoint, target: Target, guidance: Omit<Guidance, 'rules'>): Promise<Space>;
}

/** The models that one format could make of a source. A `type` is as a parsed rule has it, such as `MLX-4BIT`. */
export interface Space {
  /** With the types that they would keep. */
  readonly tensors: readonly TypedTensor[];
  /** A tensor's bytes in a file are a multiple of this. */
  readonly alignment: number;
  /** Whether its plans use the refined search wherever a tensor has importances. */
  readonly refines: boolean;
  importanceOf(tensor: TypedTensor): Importance | undefined;
  isQuantizable(tensor: TypedTensor): boolean;
  defaultTypes(tensor: TypedTensor): readonly string[];
  /** Undefined if the tensor's rows do not fit the type. */
  dtypeUnder(tensor: TypedTensor, type: string): string | undefined;
  /** The dtype that `convert` gives in place of a type that does not fit. */
  fallback(tensor: TypedTensor, type: string): string;
  /** Whether `convert` would refuse the dtype for want of importances. */
  lacksImportance(tensor: TypedTensor, dtype: string): boolean;
  /** The same weight as a GGUF has it, which is how sensitivities are measured. */
  inGguf(tensor: TypedTensor): NamedView | undefined;
  /** By the name of each preset, the dtype that it gives each tensor. */
  presets(): Map<string, ReadonlyMap<string, string>>;
  /** What `convert` plans under these rules. */
  plan(rules: RuleList): Promise<Plan>;
}
