// The names of types, for editors to complete. Any other string is accepted too, and checked when the job runs.

type Floats = 'f32' | 'f16' | 'bf16';
type Legacy = 'q4_0' | 'q4_1' | 'q5_0' | 'q5_1' | 'q8_0';
type KQuants = 'q2_k' | 'q2_k_s' | 'q2_k_l' | `q${3 | 4 | 5}_k_${'s' | 'm' | 'l'}` | 'q3_k_xl' | 'q6_k' | 'q6_k_l';
type IQuants = `iq1_${'s' | 'm'}` | `iq${2 | 3}_${'xxs' | 'xs' | 's' | 'm'}` | 'iq4_nl' | 'iq4_xs';
type Trained = 'mxfp4_moe' | 'tq1_0' | 'tq2_0' | 'q1_0' | 'q2_0';
type Presets = Floats | Legacy | KQuants | IQuants | Trained;

type Mlx = `mlx-${2 | 3 | 4 | 5 | 6 | 8}bit${'' | '-g32' | '-g128'}` | `mlx-${'mxfp4' | 'mxfp8' | 'nvfp4'}`;
type Served = 'fp8' | 'fp8-block' | `w${4 | 8}a16${'' | '-g64' | '-g32'}` | 'nvfp4a16' | 'mxfp4a16';

/** Unlike a bare `string`, it does not swallow the names beside it. */
type AnyOther = string & {};

export type GgufTypeName = Presets | Uppercase<Presets> | AnyOther;
export type TypeName = Presets | Mlx | Served | 'bnb-nf4' | 'bnb-fp4' | AnyOther;
