// The thread that rebuilds a GGUF's tokenizer. It stands apart from the other, so that it loads no schemas.
import { serve } from '../../threads/serve.js';
import { rebuildTokenizer } from './rebuild.js';

export default serve(rebuildTokenizer);
